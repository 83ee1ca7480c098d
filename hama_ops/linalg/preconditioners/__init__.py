"""Preconditioners, for every Krylov method and the eigensolver."""
