"""Why an object gives no result. These texts are logged, so they never quote a patient's values."""


class UnreadableError(Exception):
    """The object is damaged, or lacks something that may not be guessed."""


class NotAnalyzableError(Exception):
    """The object is sound, but is not a raster of B-scans."""
