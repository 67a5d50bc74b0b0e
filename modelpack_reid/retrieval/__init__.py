"""Distances between embeddings, nearest-neighbour search, re-ranking and stored galleries."""
