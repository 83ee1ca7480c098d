"""Users' own jobs: Pregel, BSP, MapReduce and Dryad graphs."""

from hama_ops.engines.mapreduce import count
from hama_ops.programs.bsp import bsp, iterate
from hama_ops.programs.dryad import Dag, source, stage
from hama_ops.programs.files import files
from hama_ops.programs.mapreduce import mapreduce
from hama_ops.programs.pairs import Pairs
from hama_ops.programs.plans import draw, explain
from hama_ops.programs.pregel import pregel

__all__ = [
    "Dag",
    "Pairs",
    "bsp",
    "count",
    "draw",
    "explain",
    "files",
    "iterate",
    "mapreduce",
    "pregel",
    "source",
    "stage",
]
