"""A `Grammar` and its `Matcher`, and the public functions that compile one."""
