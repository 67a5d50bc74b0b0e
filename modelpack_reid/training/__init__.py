"""The training loop and its parts: data loaders, objective, optimizer, distribution strategies and callbacks."""
