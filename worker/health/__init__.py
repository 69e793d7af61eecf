"""Checks of the configuration (`doctor`), and monitoring: heartbeats, alarms and totals."""
