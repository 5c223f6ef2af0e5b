"""Named rules that rewrite ONNX nodes, for `aoe optimize` and for compiling."""
