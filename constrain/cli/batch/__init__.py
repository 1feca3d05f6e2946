"""`constrain generate --input`: a file of any length, a row at a time.

The input is read twice. A survey counts it and finds its faults before the model loads. Then its
rows stream through the engine, less those that the output already has.
"""
