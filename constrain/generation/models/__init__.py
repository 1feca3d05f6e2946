"""The two ways to run a model: over our cache (`pool`), or over that of transformers (`passes`)."""
