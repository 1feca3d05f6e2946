"""Hostile and random input. `run.sh` starts the fuzzer."""
