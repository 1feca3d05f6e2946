"""Measurements of constrain beside its peers. Run each module with `python -m`."""
