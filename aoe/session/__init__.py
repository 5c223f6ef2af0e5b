"""`aoe.InferenceSession`, which stands in for ONNX Runtime's on this machine's processor."""
