"""The client of a tuning service."""

from aoe.client.client import Client

__all__ = ["Client"]
