"""Speed benchmarks, and the learning experiments behind the scores in the docs."""
