"""Kernels of maps, reductions, windows, moves and look-ups."""
