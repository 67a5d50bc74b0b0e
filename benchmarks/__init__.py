"""Benchmarks of ModelPack ReID and its peers. `python -m benchmarks` lists them; docs/benchmarks.md has the results."""
