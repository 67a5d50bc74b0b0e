"""Benchmarks of re-identification evaluation and nearest-neighbour search."""
