"""Sources, splits and batches."""
