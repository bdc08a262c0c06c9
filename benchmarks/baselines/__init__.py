"""Optimized implementations of the package's computations in other libraries."""
