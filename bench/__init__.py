"""Benchmarks, the race against other libraries, and the demo."""
