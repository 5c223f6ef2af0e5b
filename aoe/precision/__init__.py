"""Checks a model on real inputs, and finds the cheapest nodes to keep in float32."""
