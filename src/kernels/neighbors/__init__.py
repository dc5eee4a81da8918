"""Neighbour search. `metrics` defines each distance and `shortlist` the order; the rest propose rows."""
