"""Keeps eigenpairs with a stored matrix: the HAMA paper's eival and eivec."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from hama_ops.errors import HamaError
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.storage.names import LONGEST, parse_name

if TYPE_CHECKING:
    from hama_ops.linalg.eigen.search import Eigenpairs


def keep_with(A: Matrix, masses: list[Matrix], which: str, pairs: Eigenpairs) -> str | None:
    """Store the vectors, note the pairs on A's version, and return the vectors' URI.

    None if A is not stored, or if the store refuses: the pairs are no less right for that.
    """
    if A.lineage.operation != "load":
        return None
    [uri] = A.lineage.inputs
    name, number = parse_name(uri)
    # A name for each version, as collection keeps only the newest version of a name.
    ending = f".v{number}.eigenvectors"
    note = {"values": pairs.values, "residuals": pairs.residuals, "which": which}
    for mass in masses:
        note["mass"] = ", ".join(mass.lineage.inputs) or "given in memory"
    try:
        target = name[: LONGEST - len(ending)] + ending
        vectors = pairs.vectors.save(target, f"eigenvectors of {uri}").uri
        A.context.catalog.annotate(uri, "eigenpairs", {**note, "vectors": vectors})
    except (HamaError, OSError) as error:
        logging.getLogger(__name__).warning("the eigenpairs are not kept with %s: %s", uri, error)
        return None
    return vectors
