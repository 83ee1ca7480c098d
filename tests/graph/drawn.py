"""Small random graphs with loops, repeats and isolated vertices, and NetworkX's view of them."""

import tempfile
from dataclasses import dataclass

import networkx as nx
from hypothesis import strategies as st
from pyarrow import parquet

IDS = st.sampled_from(
    [lambda k: k, lambda k: (k - 5) * 10**17, lambda k: 2**64 - 1 - 3 * k, lambda k: f"v{k}"]
)


@dataclass
class Drawn:
    vertices: list
    edges: list  # source, target, weight
    directed: bool
    partitions: int

    def on(self, workspace):
        columns = [[edge[k] for edge in self.edges] for k in range(3)]
        return workspace.graph(
            *columns, directed=self.directed, vertices=self.vertices, partitions=self.partitions
        )

    def networkx(self, combine=min):
        graph = nx.DiGraph() if self.directed else nx.Graph()
        graph.add_nodes_from(self.vertices)
        for u, v, w in self.edges:
            known = [graph[u][v]["weight"]] if graph.has_edge(u, v) else []
            graph.add_edge(u, v, weight=combine([w, *known]))
        return graph

    def simple(self):
        graph = nx.Graph(self.networkx())
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        return graph


@st.composite
def graphs(draw, least_weight=0, directed=None):
    random = draw(st.randoms(use_true_random=True))
    name, count = draw(IDS), random.randint(1, 24)
    vertices = [name(k) for k in random.sample(range(count), count)]
    edges = [
        (random.choice(vertices), random.choice(vertices), random.randint(least_weight, 9) / 4)
        for _ in range(random.choice([1, 1, 2, 3, 6]) * count - 1)
    ]
    directed = draw(st.booleans()) if directed is None else directed
    return Drawn(vertices, edges, directed, random.choice([1, 2, 3, 5]))


def read_edges(path):
    lines = path.read_text().splitlines()
    return [tuple(map(int, line.split()[:2])) for line in lines if line[0] not in "#%"]


def edges_of(graph):
    """The rows of the table that the graph writes, sorted."""
    with tempfile.TemporaryDirectory() as folder:
        graph.write(f"{folder}/edges.parquet")
        table = parquet.read_table(f"{folder}/edges.parquet")
    return sorted(tuple(row.values()) for row in table.to_pylist())
