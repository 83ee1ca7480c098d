"""A store in three HBase tables. docs/stored-format.md describes them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import happybase
from Hbase_thrift import AlreadyExists, Mutation  # type: ignore[import-not-found]

from hama_ops.errors import HamaError
from hama_ops.storage.gateway import Gateway
from hama_ops.storage.names import INTERNAL
from hama_ops.storage.records import Version

ADMIN, VERSIONS, BLOCKS = "hama.admin.table", "hama.versions.table", "hama.blocks.table"
FAMILIES = {
    ADMIN: ("head", "path", "attribute"),
    VERSIONS: ("alias", "attribute", "manifest", "annotation", "block"),
    BLOCKS: ("data",),
}
HEAD, ALIAS, DATA = b"head:record", b"alias:name", b"data:"
BINDING = f"{INTERNAL}locks", b"head:locks"  # a row of the admin table, and its column

# Part of the stored format. HBase refuses cells over 10 MiB, and its pooled buffers favour less.
CHUNK = 2 << 20
CHUNKS_PER_CALL = 4
WRITES_AT_ONCE = 2  # for one block: one is on its way while the server logs the other

Chunks = dict[str, list[memoryview]]  # by row


class HBaseStore:
    """Fills `Store`. Tables that do not exist yet are created at the first use."""

    def __init__(self, host: str, port: int) -> None:
        self.gateway = Gateway(host, port)
        self.url = self.gateway.url
        self._has_tables = False

    def head(self, name: str) -> bytes | None:
        return self._row(ADMIN, name, HEAD).get(HEAD) or None

    def heads(self) -> list[bytes]:
        rows = self._ready().call(lambda c: list(c.table(ADMIN).scan(columns=[HEAD])))
        return [cells[HEAD] for _, cells in rows if cells[HEAD]]

    def swap(self, name: str, expected: bytes | None, new: bytes | None) -> bool:
        # There is no check-and-delete, but HBase takes an empty value for an absent one.
        swapped = self._check_and_put(name, HEAD, expected, new or b"")
        if swapped and new is None and name.startswith(INTERNAL):
            self._drop_empty([name.encode()])
        return swapped

    def binding(self) -> bytes | None:
        return self._row(ADMIN, *BINDING).get(BINDING[1])

    def bind(self, expected: bytes | None, new: bytes) -> None:
        self._check_and_put(*BINDING, expected, new)

    def compact(self) -> None:
        ours = {"row_prefix": INTERNAL.encode(), "columns": [HEAD]}
        rows = self._ready().call(lambda c: list(c.table(ADMIN).scan(**ours)))
        empty = (row for row, cells in rows if not cells[HEAD])
        while group := list(islice(empty, 1000)):
            self._drop_empty(group)

    def describe(self, name: str, current: Version | None) -> None:
        if current is None:
            self._delete(ADMIN, [name.encode()], [b"path", b"attribute"])
            return
        cells = {
            "path:": current.object_id,
            "attribute:created_date": current.created.isoformat(),
            "attribute:owner": current.owner,
            "attribute:purpose": current.purpose,
        }
        self._put(ADMIN, {name: _text_cells(cells)})

    def create(self, object_id: str, name: str) -> None:
        self._put(VERSIONS, {object_id: {ALIAS: name.encode()}})

    def name_of(self, object_id: str) -> str | None:
        name = self._row(VERSIONS, object_id, ALIAS).get(ALIAS)
        return None if name is None else name.decode(errors="replace")

    def objects(self) -> list[str]:
        keys = b"FirstKeyOnlyFilter() AND KeyOnlyFilter()"
        rows = self._ready().call(lambda c: list(c.table(VERSIONS).scan(filter=keys)))
        return [row.decode() for row, _ in rows]

    def size(self, object_id: str) -> int:
        return sum(map(int, self._row(VERSIONS, object_id, b"block").values()))

    def write_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> None:
        size = sum(map(len, parts))
        rows = _chunk_rows(object_id, address, size)
        # The object's row lists its blocks, so that deleting never scans the big table.
        entry = f"block:{address}".encode()
        self._put(VERSIONS, {object_id: {entry: b"%d" % size}})
        with ThreadPoolExecutor(WRITES_AT_ONCE) as pool:
            list(pool.map(self._write_chunks, _calls(rows, parts)))
        if self.name_of(object_id) is None:  # deleted meanwhile, maybe before our rows arrived
            self._delete(BLOCKS, [row.encode() for row in rows], [b"data"])
            self._delete(VERSIONS, [object_id.encode()], [entry])
            raise HamaError(f"the draft was removed from {self.url} meanwhile; run the job again")

    def read_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> bool:
        rows = _chunk_rows(object_id, address, sum(map(len, parts)))
        return all(map(self._read_chunks, _calls(rows, parts)))

    def _write_chunks(self, chunks: Chunks) -> None:
        self._put(BLOCKS, {row: {DATA: b"".join(pieces)} for row, pieces in chunks.items()})

    def _read_chunks(self, chunks: Chunks) -> bool:
        found = dict(self._ready().call(lambda c: c.table(BLOCKS).rows(list(chunks))))
        for row, pieces in chunks.items():
            data = memoryview(found.get(row.encode(), {}).get(DATA, b""))
            if len(data) != sum(map(len, pieces)):
                return False
            for piece in pieces:
                piece[:], data = data[: len(piece)], data[len(piece) :]
        return True

    def write_manifest(self, version: Version, data: bytes) -> None:
        shown = {key: version.meta.get(key) for key in ("rows", "columns", "type", "dtype")}
        cells = _text_cells({f"attribute:{k}": v for k, v in shown.items() if v is not None})
        for index, start in enumerate(range(0, len(data), CHUNK)):
            cells[b"manifest:%06d" % index] = data[start : start + CHUNK]
        self._put(VERSIONS, {version.object_id: cells})

    def manifest(self, object_id: str) -> bytes | None:
        cells = self._row(VERSIONS, object_id, b"manifest")
        return b"".join(cells[column] for column in sorted(cells)) or None

    def annotate(self, object_id: str, key: str, data: bytes) -> None:
        self._put(VERSIONS, {object_id: {f"annotation:{key}".encode(): data}})

    def annotations(self, object_id: str) -> list[bytes]:
        return list(self._row(VERSIONS, object_id, b"annotation").values())

    def delete(self, object_id: str) -> None:
        # The name goes first: that tells a late worker to take its own block away.
        rest = [family.encode() for family in FAMILIES[VERSIONS] if family != "block"]
        self._delete(VERSIONS, [object_id.encode()], rest)
        listed = self._row(VERSIONS, object_id, b"block")
        rows = (
            row.encode()
            for column, size in listed.items()
            for row in _chunk_rows(object_id, column.decode().removeprefix("block:"), int(size))
        )
        while group := list(islice(rows, 1000)):
            self._delete(BLOCKS, group, [b"data"])
        if listed:
            self._delete(VERSIONS, [object_id.encode()], list(listed))

    def check(self) -> None:
        """Read from every table, or raise the reason why not."""
        for table, families in FAMILIES.items():
            self._row(table, "-", families[0].encode())

    def _ready(self) -> Gateway:
        if not self._has_tables:
            for table in FAMILIES:
                self._create(table)
            self._has_tables = True
        return self.gateway

    def _create(self, table: str) -> None:
        # Thrift's defaults are three versions, no Bloom filter and no cache. Blocks are read
        # once per job and would only push everything else out of the cache.
        options = {
            "max_versions": 1,
            "bloom_filter_type": "ROW",
            "block_cache_enabled": table != BLOCKS,
        }

        def create(connection: happybase.Connection) -> None:
            if table.encode() not in connection.tables():
                with suppress(AlreadyExists):
                    connection.create_table(table, dict.fromkeys(FAMILIES[table], options))

        self.gateway.call(create)

    def _check_and_put(self, row: str, column: bytes, expected: bytes | None, new: bytes) -> bool:
        change = Mutation(column=column, value=new)
        return self._ready().call(
            lambda c: c.client.checkAndPut(
                ADMIN.encode(), row.encode(), column, expected, change, {}
            )
        )

    def _drop_empty(self, rows: list[bytes]) -> None:
        """Delete heads that were seen empty, each up to its own timestamp: a later one survives."""

        def drop(connection: happybase.Connection) -> None:
            table = connection.table(ADMIN)
            for row, cells in table.rows(rows, [HEAD], include_timestamp=True):
                head, timestamp = cells[HEAD]
                if not head:
                    table.delete(row, [HEAD], timestamp)

        time.sleep(0.002)  # a head that comes after the reading below has a later millisecond
        self._ready().call(drop)

    def _row(self, table: str, row: str, column: bytes) -> dict[bytes, bytes]:
        return self._ready().call(lambda c: c.table(table).row(row.encode(), [column]))

    def _put(self, table: str, rows: Mapping[str, Mapping[bytes, bytes]]) -> None:
        def put(connection: happybase.Connection) -> None:
            with connection.table(table).batch(transaction=True) as batch:
                for row, cells in rows.items():
                    batch.put(row.encode(), cells)

        self._ready().call(put)

    def _delete(self, table: str, rows: Iterable[bytes], columns: list[bytes]) -> None:
        def delete(connection: happybase.Connection) -> None:
            with connection.table(table).batch(transaction=True) as batch:
                for row in rows:
                    batch.delete(row, columns)

        self._ready().call(delete)


def _text_cells(cells: Mapping[str, object]) -> dict[bytes, bytes]:
    return {column.encode(): str(value).encode(errors="replace") for column, value in cells.items()}


def _chunk_rows(object_id: str, address: str, size: int) -> list[str]:
    # The checksum comes first, which spreads one object's blocks over all regions.
    return [f"{address}:{object_id}:{index:06d}" for index in range(-(-size // CHUNK))]


def _calls(rows: list[str], parts: Sequence[memoryview]) -> Iterator[Chunks]:
    chunks = zip(rows, _cut(parts), strict=True)
    while group := dict(islice(chunks, CHUNKS_PER_CALL)):
        yield group


def _cut(parts: Sequence[memoryview]) -> Iterator[list[memoryview]]:
    """The joined parts in chunks, each a list of views."""
    pieces: list[memoryview] = []
    room = CHUNK
    for part in parts:
        while len(part):
            pieces.append(part[:room])
            part, room = part[room:], room - len(pieces[-1])
            if room == 0:
                yield pieces
                pieces, room = [], CHUNK
    if pieces:
        yield pieces
