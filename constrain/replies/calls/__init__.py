"""Tools, the formats in which models call them, and reading a format from a chat template."""
