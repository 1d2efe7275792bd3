"""The result folder and its formats."""
