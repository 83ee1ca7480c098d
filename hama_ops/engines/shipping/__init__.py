"""Getting users' functions to the workers, as they are in the driver when a job starts.

Pickle only names a function of an importable module. A worker would run the version that it
imported once, without what the user has reloaded or set since. So the driver surveys the modules
that a job uses, and a worker brings its own copies in step before it unpacks the functions.
"""

from hama_ops.engines.shipping import originals
from hama_ops.engines.shipping.packing import Cargo, Packed, Portable
from hama_ops.engines.shipping.survey import names_in

__all__ = ["Cargo", "Packed", "Portable", "names_in"]

originals.protect()
