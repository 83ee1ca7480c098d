"""Which accounts are one person's? From events of users on devices to one stored table.

python examples/identity.py events/ user:7 user:12
hama get identity user:7
"""

import sys
from collections.abc import Sequence
from typing import Any

import hama_ops as hama


def identity(
    ws: hama.Workspace, events: object, flagged: Sequence[str], earlier: str, most_links: int = 100
) -> hama.VertexValues:
    """`events` is a path or a frame, with `user` and `device`. Hops count from a flagged id."""
    ends: dict[str, Any] = {"source": "user", "target": "device", "weight": False}
    links = ws.graph(events, **ends, directed=False, bipartite=True, on_bad_rows="skip")
    links = links.subgraph(hama.degrees(links) <= most_links)  # a kiosk would join strangers
    yesterday: Any = ws.load(earlier, missing_ok=True)
    return hama.join(
        component=hama.components(links, start=yesterday),
        community=hama.communities(links),
        rank=hama.pagerank(links, start=yesterday),
        hops=hama.bfs(links, flagged, max_depth=4, missing_ok=True),
    )


if __name__ == "__main__":
    with hama.connect() as ws:
        table = identity(ws, sys.argv[1], sys.argv[2:], earlier="identity")
        print(table.save("identity").uri, table["component"].value_counts().top(3))
