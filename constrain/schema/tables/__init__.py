"""From the normal form to the tables that the core runs."""
