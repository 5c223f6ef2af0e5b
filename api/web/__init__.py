"""The HTTP routes and the dashboard."""
