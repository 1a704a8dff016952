"""Metrics and statistics on saved arrays."""
