"""The decoding loop, for greedy search and sampling. Begin with `loop.py`."""
