"""Our time over a peer's, in one run. `python -m benchmarks --help` lists the cases."""
