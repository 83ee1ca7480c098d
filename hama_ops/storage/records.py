"""What the catalog knows, and its bytes. docs/stored-format.md is the specification."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import xxhash

from hama_ops.errors import HamaError, InputError
from hama_ops.storage.names import SCHEME

FORMAT = 2  # the highest that is read. A record gets the lowest that holds it.
# The arrays that format 1 lacks: nulls, further types of ids, integer labels, and Arrow tables.
_FORMAT_2 = re.compile(r"(ids|labels|column\d+)\.(valid|bytes|fixed|uuid|decimal)|labels|table")

# For each array of a block: its name, its NumPy type string and its shape.
Layout = tuple[tuple[str, str, tuple[int, ...]], ...]


class Damaged(HamaError):
    """Stored bytes are missing, or differ from those that were written."""


@dataclass(frozen=True, slots=True)
class BlockRef:
    """Where one block is, and what reading it must give."""

    key: str
    checksum: str
    layout: Layout
    object_id: str

    @property
    def nbytes(self) -> int:
        return sum(int(dtype[2:]) * math.prod(shape) for _, dtype, shape in self.layout)


@dataclass(frozen=True)
class Lineage:
    """What made a stored version.

    Attributes
    ----------
    operation : str
        The last operation.
    parameters : dict
        Its settings.
    inputs : list of str
        The exact versions, such as "hama://a@3", and the files that it came from.

    Examples
    --------
    >>> ws.poisson(3).save("traced").lineage
    Lineage(operation='poisson', parameters={'sides': [3]}, inputs=[])
    """

    operation: str
    parameters: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Version:
    """One published state of a name, as `save` gives it. It never changes.

    Attributes
    ----------
    name : str
        What it is stored under.
    number : int
        From 1. A name never uses a number twice.
    kind : str
        What it holds, such as "matrix" or "graph".
    meta : dict
        Its description, such as a matrix's shape and type.
    blocks : dict
        A reference to each block, by key.
    created : datetime.datetime
        When it was published.
    owner : str
        The account that published it.
    purpose : str
        The note that was given to `save`.
    lineage : Lineage
        What made it.

    Examples
    --------
    >>> version = ws.identity(2).save("described", purpose="a test")
    >>> version.number, version.kind, version.purpose
    (1, 'matrix', 'a test')
    """

    name: str
    number: int
    kind: str
    meta: dict[str, Any]
    blocks: Mapping[str, BlockRef] = field(repr=False)
    created: datetime
    owner: str
    purpose: str
    lineage: Lineage
    object_id: str

    @property
    def format(self) -> int:
        """The number of the oldest stored format that can hold it."""
        names = {name for ref in self.blocks.values() for name, _, _ in ref.layout}
        return 2 if self.kind in ("svd", "kmeans") or any(map(_FORMAT_2.fullmatch, names)) else 1

    @property
    def uri(self) -> str:
        """ "hama://NAME@NUMBER", which means this version for ever."""
        return f"{SCHEME}{self.name}@{self.number}"

    @property
    def nbytes(self) -> int:
        """The size of its blocks."""
        return sum(ref.nbytes for ref in self.blocks.values())

    def encode(self) -> bytes:
        """Internal: the bytes of its manifest."""
        fields = dict(vars(self))
        fields["created"] = self.created.isoformat()
        fields["lineage"] = asdict(self.lineage)
        fields["blocks"] = [[ref.key, ref.checksum, ref.layout] for ref in self.blocks.values()]
        return encode(fields, self.format)

    @classmethod
    def decode(cls, data: bytes | None, what: str) -> Version:
        """Internal: from the bytes of a manifest."""
        fields = decode(data, what)
        fields["created"] = datetime.fromisoformat(fields["created"])
        fields["lineage"] = Lineage(**fields["lineage"])
        fields["blocks"] = _Listed(fields["blocks"], fields["object_id"], what)
        return cls(**fields)


@dataclass(frozen=True)
class Head:
    """The state of a name. It is replaced whole, by compare-and-set."""

    name: str
    versions: dict[int, str] = field(default_factory=dict)  # number to object id, oldest first
    last: int = 0  # outlives removal, so that NAME@N never comes to mean something else
    writer: str | None = None  # the one object that may be published next: the fence

    def encode(self) -> bytes | None:
        return None if self == Head(self.name) else encode(asdict(self))

    @classmethod
    def decode(cls, data: bytes, what: str) -> Head:
        fields = decode(data, what)
        fields["versions"] = {int(number): id_ for number, id_ in fields["versions"].items()}
        return cls(**fields)


def encode(value: Any, number: int = 1) -> bytes:
    """A record: a line with the format number and a checksum, then JSON."""
    body = json.dumps(value, separators=(",", ":"), default=_plain).encode()
    return f"hama-ops {number} {xxhash.xxh3_128_hexdigest(body)}\n".encode() + body


def decode(data: bytes | None, what: str) -> Any:
    header, _, body = (data or b"").partition(b"\n")
    found = re.match(rb"hama-ops ([0-9]+) (.*)", header)
    if found and int(found[1]) > FORMAT:
        raise InputError(
            f"{what} has stored format {int(found[1])}, and this hama-ops reads up to {FORMAT}; "
            "upgrade hama-ops"
        )
    if not found or found[2].decode("latin-1") != xxhash.xxh3_128_hexdigest(body):
        raise Damaged(f"the record of {what} is missing or damaged; restore it from a backup")
    return json.loads(body)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy scalars and arrays
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


class _Listed(Mapping[str, BlockRef]):
    """A manifest's blocks. Each reference is made on first use, since a lookup needs just one."""

    def __init__(self, blocks: list[Any], object_id: str, what: str) -> None:
        # Bytes read into any other type, such as objects, would be taken for pointers.
        types = {array[1] for _, _, arrays in blocks for array in arrays}
        if not all(re.fullmatch(r"[<|][biufc][0-9]+", dtype) for dtype in types):
            raise Damaged(f"{what} lists an array that is not numeric; restore it from a backup")
        self._blocks: dict[str, Any] = {block[0]: block for block in blocks}
        self._object_id = object_id

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __getitem__(self, key: str) -> BlockRef:
        if isinstance(block := self._blocks[key], BlockRef):
            return block
        layout = tuple((name, dtype, tuple(shape)) for name, dtype, shape in block[2])
        ref = self._blocks[key] = BlockRef(key, block[1], layout, self._object_id)
        return ref


def block_ref(key: str, checksum: str, arrays: list[Any], object_id: str, what: str) -> BlockRef:
    return _Listed([[key, checksum, arrays]], object_id, what)[key]
