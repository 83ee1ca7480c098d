"""Compiled loops that several callers share, and the way that all of ours are compiled."""
