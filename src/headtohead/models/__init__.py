"""Encoders, heads, scale policies and losses."""
