"""From charts to PDF and PNG. The only part of the report that imports matplotlib."""
