"""The workings of `VertexValues`, a table with a row for each vertex.

handle.py     a table's shards, and the ways out
shard.py      one partition of a table, and sorting them by id
alignment.py  lining tables up by id
masks.py      comparisons, logic and counts, on one shard's columns
operators.py  the same as a table's operators and methods
top.py        the highest rows
lineage.py    what made each column
stored.py     a table in the store
join.py       `hama.join`
"""
