"""The experiments behind the scores in the docs.

Each module is a command, except for the shared helpers `trials` and `online_runs`.
"""
