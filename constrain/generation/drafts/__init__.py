"""Guesses at the next tokens of an output."""
