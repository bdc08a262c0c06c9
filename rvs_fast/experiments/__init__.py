"""Experiments that train or evaluate several times."""
