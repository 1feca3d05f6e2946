"""Adapters between grammars and the libraries that run models."""
