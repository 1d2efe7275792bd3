"""Quicker single-thread versions of the layers in which a small CNN spends its time."""
