"""Converting a network to ONNX, verifying the result, and wrapping graphs that already exist."""
