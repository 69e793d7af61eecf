"""The F-shape (functional shape) classifier for multiple sclerosis (MS).

It registers GCIPL thickness to an atlas, then applies PCA and an SVM. "The paper" in this package
is Tahvilian et al., 2026.
"""
