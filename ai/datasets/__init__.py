"""Readers for labelled OCT data sets.

A data set's `split` lists the people to train on and to test on, and its `examples` yields the
labelled B-scans of the given people.
"""
