"""Sorting, growth, pruning and walks of decision trees, in Cython."""
