"""Structured LLM output: token masks that always agree with final validation."""
