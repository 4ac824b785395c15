"""Norms, their duals and their proxes, and the penalties that the solver builds from them."""

from boxnorm.norms.box import Box, KSupport
from boxnorm.norms.names import NORMS, named
from boxnorm.norms.ordered import Ordered
from boxnorm.norms.penalties import ElasticNet, Frobenius, Penalty, SquaredBox, SquaredNorm, Trace

__all__ = [
    "NORMS",
    "Box",
    "ElasticNet",
    "Frobenius",
    "KSupport",
    "Ordered",
    "Penalty",
    "SquaredBox",
    "SquaredNorm",
    "Trace",
    "named",
]
