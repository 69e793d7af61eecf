"""Build the objects other than segmentations: SRs, PDFs, images, rejection notes and OPT."""
