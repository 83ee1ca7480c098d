"""Dense factorisations, and what follows from them."""

from hama_ops.linalg.dense.determinant import det, slogdet
from hama_ops.linalg.dense.direct import inv
from hama_ops.linalg.dense.direct import solve_directly as solve_directly
from hama_ops.linalg.dense.factors import Breakdown as Breakdown
from hama_ops.linalg.dense.tsqr import qr

__all__ = ["det", "inv", "qr", "slogdet"]
