"""The ways to compute one stage of a kernel. Each has an estimate, and a template in C."""
