"""From a Caffe prototxt and its weights to ONNX."""

from aoe.frameworks.caffe.network import read_caffe

__all__ = ["read_caffe"]
