"""End-to-end benchmarks of the `count` command."""
