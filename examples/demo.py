"""Multiplies, solves and ranks on small inputs, stores the results, and shows them."""

import numpy as np
import scipy.sparse as sp

import hama_ops as hama

with hama.connect() as ws:
    # Heat in a 100 x 100 plate that is warmed evenly and held cold at its edges.
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    A = ws.matrix(sp.kronsum(line, line), partitions=4)

    square = A @ A
    print(f"Multiply\n{square.explain()}\n")
    square.save("demo/square", purpose="the plate's matrix, squared")

    heat = hama.solve(A, np.ones(A.shape[0]))
    print(f"Solve\n{heat.method} took {heat.iterations} iterations to reach {heat.residual:.1e}")
    print(f"the hottest point is at {heat.x.to_numpy().max():.1f}\n")
    heat.x.save("demo/heat", purpose="the plate's temperatures")

    links = {
        "home": ["docs", "blog", "shop"],
        "docs": ["home", "api"],
        "api": ["docs"],
        "blog": ["home", "docs"],
        "shop": ["home", "cart"],
    }
    edges = [(page, target) for page, targets in links.items() for target in targets]
    ranks = hama.pagerank(ws.graph(*zip(*edges, strict=True)))
    ranks.save("demo/ranks", purpose="the pages of a small site")
    print("PageRank, read back from the store")
    for page, rank in ws.load("demo/ranks").top(3):
        print(f"{page:5} {rank:.3f}")

    print(f"\nStored in {ws.catalog.url} (see `hama ls`)")
    for version in ws.catalog.list():
        if version.name.startswith("demo/"):
            print(f"{version.uri:24} {version.purpose}")
