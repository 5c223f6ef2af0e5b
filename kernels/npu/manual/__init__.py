"""Hand-written kernels on the simulated NPU."""
