"""Patterns and formats, as character automata."""
