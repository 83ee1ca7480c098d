"""Everything that touches Dask distributed: clusters, gangs and their links."""
