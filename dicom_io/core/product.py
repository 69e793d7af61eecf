"""The product name and version that are written into every DICOM object that octopacs makes."""

from importlib.metadata import version

PRODUCT = "octopacs"
VERSION = version(PRODUCT)
