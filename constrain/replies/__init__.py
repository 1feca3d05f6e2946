"""The shapes of a model's reply: reasoning, calls and their styles, and reading an output."""
