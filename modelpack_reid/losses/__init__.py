"""The loss terms and their weighted sum, in `keras.ops`."""
