"""Formulas and shapes, and the algebra that expands one into the other. Begin with `form`."""
