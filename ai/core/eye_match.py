"""The verdict on whether two scans show one eye, which the database stores."""

from enum import StrEnum


class EyeMatch(StrEnum):
    """Whether two scans show the same eye."""

    SAME = "same"
    DIFFERENT = "different"
    UNSURE = "unsure"
