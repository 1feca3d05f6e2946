"""Context-free grammars: their form, its readers, its automaton and its final validation."""
