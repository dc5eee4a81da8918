"""Turns what users pass into what kernels read, or says what is wrong with it."""

from fastml.inputs.features import Features, read_features
from fastml.inputs.frames import is_chunked
from fastml.inputs.targets import encode_labels, read_numbers, read_target, read_weights, weigh_classes

__all__ = [
    "Features",
    "encode_labels",
    "is_chunked",
    "read_features",
    "read_numbers",
    "read_target",
    "read_weights",
    "weigh_classes",
]
