"""Our masks inside a caller's own `model.generate`."""
