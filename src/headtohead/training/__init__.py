"""From specs to saved runs."""
