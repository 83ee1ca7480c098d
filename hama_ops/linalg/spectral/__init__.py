"""Eigenpairs and singular values."""

__all__: list[str] = []
