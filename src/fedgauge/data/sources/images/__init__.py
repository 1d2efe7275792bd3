"""The standard image data sets."""
