"""Arrays and millimetres in, findings out. Knows no DICOM, database or queue."""
