"""The ways to run work on a cluster: graphs of vertices, and loops over resident partitions."""
