"""Matrices and their algorithms."""
