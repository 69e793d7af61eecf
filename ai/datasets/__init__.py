"""Readers for labelled OCT sets."""
