"""SOP Class UIDs for the database and the queue, which load no pydicom, and one that it lacks."""

TOMOGRAM = "1.2.840.10008.5.1.4.1.1.77.1.5.4"  # Ophthalmic Tomography Image Storage
HEIGHT_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.8"

# The classes that can change how a scan is read: other parts of its cube, and its localizer.
STUDY_CLASSES = (
    TOMOGRAM,
    "1.2.840.10008.5.1.4.1.1.77.1.5.1",  # Ophthalmic Photography 8 Bit Image Storage
    "1.2.840.10008.5.1.4.1.1.77.1.5.2",  # Ophthalmic Photography 16 Bit Image Storage
)
