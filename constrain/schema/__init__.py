"""JSON Schema: drafts and references, the normal form, its algebra and final validation."""
