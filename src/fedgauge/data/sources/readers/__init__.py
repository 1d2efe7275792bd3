"""Readers for file formats and for other libraries' data sets."""
