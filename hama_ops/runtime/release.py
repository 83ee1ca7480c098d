"""The name under which this release appears on a cluster, so that releases do not collide."""

from importlib import metadata

VERSION = metadata.version("hama-ops")
PLUGIN = f"hama-ops-{VERSION}"  # the scheduler's plugin, its handler, and the mark on our tasks
