"""How a model thinks before it answers, as its chat template shows."""
