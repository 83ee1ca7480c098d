"""Clustering and similarity of a matrix's rows."""

__all__: list[str] = []
