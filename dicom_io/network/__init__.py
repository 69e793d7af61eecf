"""Storage, commitment and retrieval, over TCP, TLS and DICOMweb."""
