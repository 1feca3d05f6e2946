"""Masks and whole generations on a GPU, beside xgrammar and llguidance."""
