"""DICOM network services: storage, storage commitment, query/retrieve and STOW-RS, with TLS."""
