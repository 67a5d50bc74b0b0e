"""Numerical comparisons of the pretrained networks with their source implementations."""
