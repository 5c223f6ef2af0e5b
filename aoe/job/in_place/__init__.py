"""Measuring a whole model on a processor, where each kernel meets the caches as it really will."""
