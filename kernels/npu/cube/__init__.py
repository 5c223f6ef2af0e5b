"""Kernels that start with a convolution or a matrix product."""
