"""Trees under `max_bins`, on rows that lie in chunks: in memory, on disk or on a cluster."""
