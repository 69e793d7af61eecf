"""The name and the version that our objects carry, and are known by."""

from importlib.metadata import version

PRODUCT = "octopacs"
VERSION = version(PRODUCT)
