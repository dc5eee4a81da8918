"""Compiled loops: arrays and scalars in, arrays out. They hold no GIL and know no estimator."""
