"""The offline and online training loops, with their checkpoints, metrics and evaluation."""
