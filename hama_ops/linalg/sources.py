"""The ways to get a matrix in a workspace."""

from __future__ import annotations

from typing import Any

from hama_ops.engines.context import Context
from hama_ops.engines.origin import Path, imported
from hama_ops.formats import open_matrix
from hama_ops.linalg.matrix import Matrix, from_value
from hama_ops.linalg.reading import read_grid

BlockSize = int | tuple[int, int] | None


class MatrixSources:
    context: Context

    def matrix(
        self, value: Any, block_size: BlockSize = None, partitions: int | None = None
    ) -> Matrix:
        """A copy of a NumPy array, SciPy sparse matrix or dask.array, on the workers.

        `block_size` is the side of a block, or its (rows, columns). `partitions` sets the number of
        rows of blocks instead. By default both follow from the size.
        """
        return from_value(self.context, value, block_size, partitions)

    def read_matrix(
        self,
        path: Path,
        block_size: BlockSize = None,
        partitions: int | None = None,
        **options: Any,
    ) -> Matrix:
        """Read a file on the workers. docs/formats.md has the formats and their options."""
        file = open_matrix(path, **options)
        grid = read_grid(self.context.cluster, file, block_size, partitions)
        ndim = len(file.shape or grid.shape)
        return Matrix(self.context, grid, ndim, imported(path, file.summary))
