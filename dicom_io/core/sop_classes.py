"""The SOP class that pydicom does not know."""

from pydicom.uid import UID

HEIGHT_MAP_STORAGE = UID("1.2.840.10008.5.1.4.1.1.66.8")
