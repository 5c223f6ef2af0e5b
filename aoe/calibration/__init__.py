"""Fitting a chip's constants to times measured on the real one."""
