"""The steps from a graph of primitives to a plan. `aoe.pipeline` calls them in order."""
