"""Language models: their stages, what a request costs, and greedy generation."""
