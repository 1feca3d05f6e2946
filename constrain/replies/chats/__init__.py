"""Messages, fitted to a chat template so that it leaves nothing out."""
