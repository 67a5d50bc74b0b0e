"""The network, its backbones and heads, and its weights. All layers use `keras.ops`, and run on TensorFlow and JAX."""
