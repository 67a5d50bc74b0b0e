"""Benchmarks of how time and memory grow with the size of the input."""
