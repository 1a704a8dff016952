"""Exported models: writing, loading and predicting."""
