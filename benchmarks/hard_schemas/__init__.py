"""Replay one document for each of a few schemas that are hard to finish within a token limit."""
