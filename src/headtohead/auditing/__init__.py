"""The same analysis for models trained elsewhere."""
