"""Automated checks modelled on OSCAR-IB. A scan that fails one gets its reason, and no number."""
