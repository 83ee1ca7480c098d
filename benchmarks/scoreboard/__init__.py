"""Every built-in job against its fastest peer. docs/benchmarks.md has the method."""
