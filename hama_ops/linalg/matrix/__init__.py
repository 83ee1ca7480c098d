"""The Matrix that users hold: its blocks, its algebra, and its ways in and out."""
