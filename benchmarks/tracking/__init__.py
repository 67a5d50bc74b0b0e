"""Benchmarks of the tracker, on stored or generated detections."""
