"""Users' vertex programs (Malewicz et al., 2010), as a loop over a graph's partitions.

program.py      what the user gave, checked
first_values.py the values that the vertices start with
loop.py         the supersteps, the aggregators and the master
interpreted.py  a partition that runs the program as plain Python
compiled.py     a partition that runs it as machine code, made by kernels.py
"""

from hama_ops.programs.pregel.loop import pregel

__all__ = ["pregel"]
