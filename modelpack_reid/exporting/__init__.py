"""Conversion of a trained network to a deployment format, with verification, quantisation and a conversion cache."""
