"""Offline datasets: `Dataset`, its file readers, return labels and transitions."""
