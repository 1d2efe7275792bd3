"""Gradient-boosted trees, grown from sums over bins."""
