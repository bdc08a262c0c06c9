"""Tests and times the package on a GPU: `python -m benchmarks.gpu`. See docs/gpu.md."""
