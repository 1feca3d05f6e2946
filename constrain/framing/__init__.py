"""The text around documents: reasoning, free replies and tool calls."""
