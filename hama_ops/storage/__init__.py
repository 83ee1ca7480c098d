"""Named, versioned, checksummed objects in a store (a folder or HBase), guarded by locks."""

from hama_ops.storage.blocks import Arrays, Blocks
from hama_ops.storage.catalog import Catalog, Reading
from hama_ops.storage.draft import Draft
from hama_ops.storage.names import SCHEME, parse_name
from hama_ops.storage.opening import open_catalog
from hama_ops.storage.records import BlockRef, Damaged, Lineage, Version
from hama_ops.storage.retention import Collected, Garbage

__all__ = [
    "SCHEME",
    "Arrays",
    "BlockRef",
    "Blocks",
    "Catalog",
    "Collected",
    "Damaged",
    "Draft",
    "Garbage",
    "Lineage",
    "Reading",
    "Version",
    "open_catalog",
    "parse_name",
]
