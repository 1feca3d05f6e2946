"""Going back in an output, where a limit or the schema has overruled the model."""
