"""Delimited text, Parquet and NumPy columns as one kind of table."""

from __future__ import annotations

from hama_ops.formats.columnar import open_arrays, open_parquet
from hama_ops.formats.delimited import open_delimited
from hama_ops.formats.headers import IsHeader, Options
from hama_ops.formats.sources import Source, only, refuse_options
from hama_ops.formats.table import Table


def open_table(sources: list[Source], options: Options, is_header: IsHeader) -> Table:
    for source in sources:
        if source.kind != sources[0].kind:
            raise source.error(f"this part is not of the same format as {sources[0].name}")
    if sources[0].kind == "parquet":
        refuse_options(sources[0], "Parquet", **vars(options))
        return open_parquet(sources)
    if sources[0].kind == "zip":
        refuse_options(sources[0], "NumPy arrays", **vars(options))
        return open_arrays(only(sources, "a .npz"))
    if sources[0].kind != "text":
        raise sources[0].error("expected a text, Parquet or .npz file")
    return open_delimited(sources, options, is_header)
