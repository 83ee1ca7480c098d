"""Getting users' code to the workers by value, as it is in the driver when a job starts.

Pickle only names a function of an importable module, and a worker would run whichever version it
once imported. So a job carries its own copy of what it uses of the user's modules, which never
enters a worker's `sys.modules`.
"""

from hama_ops.engines.shipping.packing import Cargo, Packed, Portable
from hama_ops.engines.shipping.pickling import dumps, names_in

__all__ = ["Cargo", "Packed", "Portable", "dumps", "names_in"]
