"""Beams, contrastive search and assistants, which run in transformers' own loop."""
