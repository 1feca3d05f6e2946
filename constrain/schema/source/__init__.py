"""From whatever a caller passes as a schema to a private JSON document."""

from constrain.schema.source.loading import Source, load_schema

__all__ = ["Source", "load_schema"]
