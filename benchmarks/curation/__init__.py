"""Benchmarks of the `inspect`, `clean` and `synthesize` commands."""
