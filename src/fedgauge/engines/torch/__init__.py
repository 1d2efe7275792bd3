"""The engines that run the user's own module."""
