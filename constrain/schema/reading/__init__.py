"""From a schema's keywords to a formula, and back again to explain a fault. Begin with `reader`."""
