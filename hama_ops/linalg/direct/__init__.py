"""Factorisations, and what follows from them."""

from hama_ops.linalg.direct.determinant import det, slogdet
from hama_ops.linalg.direct.factors import Breakdown as Breakdown
from hama_ops.linalg.direct.inverse import inv
from hama_ops.linalg.direct.inverse import solve_directly as solve_directly
from hama_ops.linalg.direct.tsqr import qr

__all__ = ["det", "inv", "qr", "slogdet"]
