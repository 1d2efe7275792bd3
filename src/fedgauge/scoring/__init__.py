"""Metrics, and the held-out predictions that they score."""
