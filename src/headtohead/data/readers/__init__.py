"""Readers of files and folders. Each gives a `Pool`; `sources.py` chooses among them."""
