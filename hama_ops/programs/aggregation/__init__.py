"""MapReduce on columns: maps return Arrow tables, and no row ever becomes a Python object.

    map ^ m  >=  cut  >>  reduce ^ r

A map aggregates its rows a window at a time, into sorted runs of partial results. A sample of those
cuts the keys into ranges of a bounded size (a sample sort), and a reducer aggregates one range.
A key has one row in a run, so none can overload a reducer. A key's partial results are combined in
the order of the input, so neither the cuts nor the cluster change any bit.
"""
