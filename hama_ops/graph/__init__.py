"""Graphs and their algorithms."""
