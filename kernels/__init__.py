"""What runs: primitives, the operator language, tensor formats and the targets."""
