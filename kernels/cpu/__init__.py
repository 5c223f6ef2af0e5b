"""The processor of this machine as a target: kernels become C, and their times are measured."""
