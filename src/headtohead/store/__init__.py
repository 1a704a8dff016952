"""The one owner of folder layouts, run identity and atomic writes."""
