"""Loading and running a model from a run directory, an export or a third-party ONNX file."""
