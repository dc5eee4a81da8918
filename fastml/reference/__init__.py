"""The five methods in plain float64 NumPy: each a hypothesis, a loss and a way to minimise it."""

from fastml.reference.linear import *
from fastml.reference.neighbors import *
from fastml.reference.network import *
from fastml.reference.tree import *
