"""A simulated DaVinci-style accelerator: one tile program, estimated, simulated or executed."""
