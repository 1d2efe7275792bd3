"""Compiled kernels for the processor."""
