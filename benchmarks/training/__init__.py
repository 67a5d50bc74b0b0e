"""Benchmarks of training time, throughput and accuracy."""
