"""Fuzzers for the parsers. `make fuzz` runs them all."""
