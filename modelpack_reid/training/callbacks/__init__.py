"""Callbacks of the training loop. `base` defines the hooks."""
