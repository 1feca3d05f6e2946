"""Small mechanisms that know nothing of schemas."""
