"""A loop's links through the workers' own ports, against links to listeners of their own."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from distributed.comm import listen

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case
from hama_ops.runtime.links import Links

SIDE = 100


async def _listen_on_a_free_port(links: Any) -> str:
    """In place of `Links.listen`: the worker's own port and event loop take no part."""

    async def accept(comm: Any) -> None:
        rank = (await comm.read())["rank"]
        await comm.write(True)
        links._adopt(rank, comm)

    await links.listen_as_usual()
    listener = await listen("tcp://127.0.0.1:0", accept)
    links._accepting.callback(listener.stop)
    return listener.contact_address


def _use_free_ports() -> None:
    Links.listen_as_usual, Links.listen = Links.listen, _listen_on_a_free_port


@case
def cg_ports(bench: Bench) -> None:
    matrix = inputs.poisson(SIDE)
    b = np.random.default_rng(0).standard_normal(matrix.shape[0])
    cluster = partial(
        LocalCluster,
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )

    def solver(workspace: hama.Workspace) -> Any:
        A = workspace.matrix(matrix, partitions=8)
        return lambda: hama.solve(A, b, method="cg", preconditioner="jacobi").x.to_numpy()

    def check(ours: np.ndarray, theirs: np.ndarray) -> None:
        assert np.linalg.norm(b - matrix @ ours) <= 1.01e-8 * np.linalg.norm(b)
        assert np.array_equal(ours, theirs)

    with (
        cluster() as one,
        cluster() as other,
        Client(other, set_as_default=False) as client,
        hama.connect(scheduler=one.scheduler_address) as usual,
        hama.connect(scheduler=client) as direct,
    ):
        client.run(_use_free_ports)
        (over_direct_links := solver(direct))()
        bench.compare(
            f"CG, Poisson {SIDE}^3, through the workers' own ports",
            1.3,
            ours=solver(usual),
            peers={"over direct links": over_direct_links},
            check=check,
        )
