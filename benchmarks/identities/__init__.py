"""Benchmarks of counting unique people."""
