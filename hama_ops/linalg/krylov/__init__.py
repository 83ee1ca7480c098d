"""Krylov methods, one a file, and the check by which every solver's answer is judged."""
