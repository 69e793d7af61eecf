"""Plain types and helpers that every other package may import. None of them imports torch.

The database's tables import the findings, so those must load without NumPy.
"""
