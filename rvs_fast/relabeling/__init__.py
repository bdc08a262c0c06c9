"""Datasets whose labels or rewards come from a trained model."""
