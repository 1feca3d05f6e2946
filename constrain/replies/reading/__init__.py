"""What an output says. `reader.py` is the way in."""
