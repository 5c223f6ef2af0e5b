"""Tuning jobs: their stages, their tasks, and what lets them resume."""
