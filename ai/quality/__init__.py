"""Scan quality checks, modelled on OSCAR-IB. A scan that fails one is not measured."""
