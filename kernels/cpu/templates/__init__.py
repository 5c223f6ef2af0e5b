"""The C of kernels and of the engine. `$name` stands for what `source.filled` puts in."""
