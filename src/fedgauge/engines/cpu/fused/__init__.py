"""A Numba kernel for linear models and ReLU networks on a CPU."""
