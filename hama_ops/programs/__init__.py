"""Users' own jobs: Pregel, BSP, MapReduce and Dryad graphs."""

__all__: list[str] = []
