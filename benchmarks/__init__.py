"""Measurements that take too long, or need too much real data, to be tests."""
