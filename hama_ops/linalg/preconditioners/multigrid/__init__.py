"""Algebraic multigrid by smoothed aggregation (Vanek, Mandel and Brezina, 1996)."""
