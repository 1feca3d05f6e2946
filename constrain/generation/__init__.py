"""Whole generations with a transformers model.

A `call` checks its `inputs`, and a `job` gives them to the `loop`, which runs one of the `models`.
What the loop writes becomes the `outputs`. Beams and the like go to `searches` instead of the loop.
"""
