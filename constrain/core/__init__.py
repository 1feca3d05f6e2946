"""The native core: loops that run per byte, token or automaton state."""
