"""What `hama doctor` tries on a Dask cluster. Each check gives its finding, or raises."""

from __future__ import annotations

import sysconfig
from importlib import metadata

from hama_ops.engines import dag, stages
from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.job import job_on
from hama_ops.errors import InputError, Unavailable
from hama_ops.runtime.cluster import Cluster
from hama_ops.runtime.membership import describe
from hama_ops.runtime.release import PLUGIN, VERSION

PACKAGES = ("distributed", "numpy", "scipy", "numba", "pyarrow")


def plugin(cluster: Cluster) -> str:
    if (version := cluster.ask("survey")["version"]) != VERSION:
        raise InputError(f"the scheduler has hama-ops {version}, not {VERSION}; install the same")
    role = "hama-ops started it" if cluster.own else "as a guest, it changes no setting"
    return f"the scheduler accepts {PLUGIN}; {role}"


def workers(cluster: Cluster) -> str:
    present = len(cluster.workers(wait=False))
    count = len(cluster.workers())
    return f"{count} can take work" if present else "there was none, and one came when asked for"


def health(cluster: Cluster) -> str:
    if ill := cluster.ask("survey")["troubles"]:
        raise Unavailable(f"{describe(ill)}; jobs do without such workers if they can")
    return "no worker is frozen, silent, paused or fully taken"


def package(cluster: Cluster) -> str:
    if unfit := cluster.ask("survey")["unfit"]:
        raise InputError(f"{describe(unfit, len(unfit))}; jobs leave out such workers")
    return f"no worker fails to import hama-ops {VERSION}"


def versions(cluster: Cluster) -> str:
    # Only the standard library is called there, since the versions of Python may differ.
    ours = {"Python": sysconfig.get_python_version()}
    theirs = {"Python": set(cluster.everywhere(sysconfig.get_python_version))}
    for name in PACKAGES:
        ours[name] = metadata.version(name)
        theirs[name] = set(cluster.everywhere(metadata.version, name))
    differences = [
        f"{name} is {ours[name]} here and {min(other)} on a worker"
        for name in ours
        if (other := theirs[name] - {ours[name]})
    ]
    if differences:
        raise InputError(
            f"{'; '.join(differences)}; install the same versions everywhere, "
            "and restart the workers"
        )
    return "the workers have the same Python and packages"


def links(cluster: Cluster) -> str:
    if cuts := cluster.ask("cuts"):
        named = "; ".join(f"worker {start} cannot reach {end}" for start, end in cuts[:3])
        more = f"; and {len(cuts) - 3} more" if len(cuts) > 3 else ""
        raise Unavailable(
            f"{named}{more}; open each worker's port to the others, or set --contact-address"
        )
    return "every worker reaches every other"


def code(cluster: Cluster) -> str:
    count = len(cluster.workers())
    sent = dag.scatter(cluster, "doctor", list(range(count)))
    if dag.compute(cluster, stages.pointwise("doctor", lambda n: n + count, sent))[0] != count:
        raise Unavailable("a function that was sent by value gave a wrong answer")
    return "data and a function sent by value reach the workers, and results come back"


async def _greet(peer: Peer) -> Outcome:
    await peer.exchange(dict.fromkeys(range(peer.count), peer.index))
    return Outcome(told=(await peer.placement()).workers)


def loops(cluster: Cluster) -> str:
    everyone = cluster.workers()
    with job_on(cluster, "doctor") as job:
        told = run_loop(cluster, "doctor", _greet, [()] * sum(w.threads for w in everyone)).told
    if job.report.retries or told[0] < len(everyone):
        why = describe(cluster.ask("survey")["troubles"]) or "a worker was lost"
        raise Unavailable(f"a loop ran on {told[0]} of {len(everyone)} workers: {why}")
    return f"a loop's messages pass between all {told[0]} workers"


def recovery(cluster: Cluster) -> str:
    if alone := cluster.ask("survey")["without_nanny"]:
        raise InputError(
            f"{len(alone)} workers have no nanny to restart them, such as {min(alone)}; "
            "after losing all, a job waits for others until worker_timeout"
        )
    return "a nanny restarts each worker, and jobs go on after losing all"


def cleanup(cluster: Cluster) -> str:
    """The last check, since it leaves the cluster."""
    others = cluster.ask("survey")["workspaces"] - 1
    if not cluster.detach():
        return "nothing of ours stays on the scheduler"
    if not others:
        raise Unavailable(f"{PLUGIN} stayed on the scheduler; unregister_scheduler_plugin ends it")
    return f"{PLUGIN} stays for {others} other workspaces"
