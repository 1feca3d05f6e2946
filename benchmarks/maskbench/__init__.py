"""Replay MaskBench's schemas and documents through several engines."""
