"""What can be said of an output without a model: its likely next text, and how far to trust it."""
