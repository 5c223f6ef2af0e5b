"""Reads a table from Huawei's profiler, and rebuilds its operators as one ONNX model."""
