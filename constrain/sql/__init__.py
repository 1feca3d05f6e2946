"""Queries over one SQLite database: what it holds, their grammar, and their final validation."""
