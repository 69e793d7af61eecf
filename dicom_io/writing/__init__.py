"""Build the objects other than the SEG: SR, PDF, Secondary Capture, rejection note and OPT."""
