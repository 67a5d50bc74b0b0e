"""Benchmarks of the speed and accuracy of exported models."""
