"""Differentially private training: what is noised, what is refused, and the ε that it spends."""
