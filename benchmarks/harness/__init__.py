"""Code that the benchmarks share: argument parsing, child processes, result output and parameter search."""
