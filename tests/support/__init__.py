"""Datasets, models and patches that several test packages share."""
