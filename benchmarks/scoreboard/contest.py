"""One case at one size: its peers, timed once for all its rows, and our side by each route."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import hama_ops as hama
from benchmarks.harness import Missing
from benchmarks.peers import graphs, matrices, operands, transfers  # noqa: F401
from benchmarks.peers.operands import Edges
from benchmarks.peers.registry import IMPORTS, PEERS, fetched
from benchmarks.scoreboard import timing
from benchmarks.scoreboard.case import Case, Input, Operands
from benchmarks.scoreboard.timing import ONCE, PROCESS, Timed, python, timed
from hama_ops.jobs import JOBS

STORED = "stored"  # the name of a model, and of what `export` writes
FIGURES = {"det": "logabsdet", "sparsity": "non_zeros"}  # the answers of jobs that write none


@lru_cache(8)
def _read(given: Input, size: float) -> Operands:
    """Cases that share an input also share the peers' forms of it."""
    return {name: operands.read(path) for name, path in given.files(size).items()}


@cache
def _import_seconds(peer: str) -> float:
    return timed(partial(python, "-c", f"import {IMPORTS[peer.split()[0]]}"), PROCESS).seconds


@dataclass
class Contest:
    case: Case
    size: float
    small: bool
    peers: dict[str, Timed] = field(default_factory=dict)  # those whose answers were good
    left_out: dict[str, str] = field(default_factory=dict)
    reference: Any = None
    sparse: bool = False  # whether the answer is
    _model: Any = None
    _used: Operands = field(default_factory=dict)  # the resident operands of our last call

    @property
    def effort(self) -> timing.Effort:
        return timing.SMALL_EFFORT if self.small else timing.LARGE_EFFORT

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.case.settings_at(self.size))

    @cached_property
    def files(self) -> dict[str, Path]:
        return self.case.input.files(self.size)

    @property
    def operands(self) -> Operands:
        return self.files if self.case.job in transfers.JOBS else _read(self.case.input, self.size)

    def judged(self, answer: Any) -> Any:
        return self.case.judge(_plain(answer), **self.operands)

    def check(self, answer: Any) -> None:
        self.case.agree(self.judged(answer), self.reference)

    def time_peers(self, every: bool) -> None:
        """The first good answer is the reference, and other peers count if theirs are as good."""
        losers = () if every or self.small else self.case.losers
        for name in sorted(PEERS[self.case.job], key=losers.__contains__):
            if name in losers and self.peers:
                break
            try:
                with timing.time_limit():
                    self._time_peer(name)
            except NotImplementedError:
                pass
            except (ImportError, Missing) as why:
                self.left_out[name] = f"missing: {why}"
            except Exception as error:
                self.left_out[name] = described(error)
        if not self.peers:
            raise RuntimeError(f"no peer gave a good answer: {self.left_out}")
        if self.case.truth:
            self.reference = self.case.truth(**self.operands)

    def _time_peer(self, name: str) -> None:
        load = partial(PEERS[self.case.job][name], **self.settings)
        hopeless = 2 * min((run.seconds for run in self.peers.values()), default=np.inf)
        work = load(**self.operands)
        if self.small:
            fetched(work())  # with its imports
            work = lambda: fetched(load(**_afresh(self.operands))())  # noqa: E731
        run = timed(work, self.effort, hopeless=hopeless)
        answer = _plain(run.answer)
        judged, self.sparse = self.judged(answer), sp.issparse(answer)
        if not self.peers:
            self.reference = judged
        elif name not in self.case.unlike:
            self.case.agree(judged, self.reference)
        self.peers[name] = run._replace(answer=None)

    def fastest(self) -> tuple[str, Timed]:
        return min(self.peers.items(), key=lambda item: item[1].seconds)

    @cached_property
    def fastest_script(self) -> tuple[str, Timed]:
        """Each peer runs as a process, unless its imports and work alone would lose."""
        done = {n: run._replace(seconds=run.wall) for n, run in self.peers.items() if "PETSc" in n}
        least = {n: _import_seconds(n) + r.seconds for n, r in self.peers.items() if n not in done}
        files = [f"{name}={path}" for name, path in self.files.items()]
        for name in sorted(least, key=least.__getitem__):
            if all(least[name] < run.seconds for run in done.values()):
                given = self.case.job, name, operands.scratch(), json.dumps(self.settings), *files
                run = timed(partial(python, "-m", "benchmarks.peers.script", *given), PROCESS)
                judged = self.judged(Path(run.answer.splitlines()[-1]))
                if name not in self.case.unlike:
                    self.case.agree(judged, self.reference)
                done[name] = run
        return min(done.items(), key=lambda item: item[1].seconds)

    def in_python(self, workspace: hama.Workspace, route: str) -> Timed:
        """Large operands are resident, and a small job goes from arrays to an answer here."""
        self._store(workspace)
        kernels, call = partial(_kernels, workspace), partial(self._call, workspace)

        def fresh() -> tuple[Operands]:
            self._used = self._held(workspace)
            return (self._used,)

        if self.small:
            fetch = (lambda answer: answer) if self.case.job in transfers.JOBS else _plain
            return timed(lambda: fetch(call(*fresh())), self.effort, kernels=kernels)
        if route == "first":
            return timed(call, ONCE, fresh, kernels)
        if "graph" not in self.files:  # a matrix would keep its factors, and its copies on workers
            return timed(call, self.effort, fresh, kernels)
        if not self._used:
            call(*fresh())
        return timed(partial(call, self._used), self.effort, kernels=kernels)

    def release(self) -> None:
        self._used, self._model = {}, None

    def _held(self, workspace: hama.Workspace) -> Operands:
        def resident(name: str, value: Any) -> Any:
            if name == "model":
                return self._model
            if isinstance(value, Edges):
                columns = value.sources, value.targets, value.weights
                return workspace.graph(*columns, directed=value.directed)
            is_matrix = name in ("a", "b", "mass") and value.ndim == 2
            return workspace.matrix(value) if is_matrix and not self.small else value

        if self.case.job == "export":
            return {"name": STORED}
        return {name: resident(name, value) for name, value in self.operands.items()}

    def _call(self, workspace: hama.Workspace, held: Operands) -> Any:
        positional, named = self._split(held)
        if self.case.call:
            return self.case.output(self.case.call(workspace, *positional, **named))
        function = getattr(hama, self.case.job.replace("-", "_"))
        return self.case.output(function(*positional, **named))

    def _split(self, given: Operands) -> tuple[list[Any], dict[str, Any]]:
        """The operands and settings, as the job's positional and named arguments."""
        named = {**given, **self.settings}
        names = [
            parameter.name for parameter in JOBS[self.case.job].parameters if parameter.positional
        ]
        return [named.pop(name) for name in names if name in named], named

    def _store(self, workspace: hama.Workspace) -> None:
        if self.case.job == "export":
            matrix, as_graph = operands.read(self.files["name"]), self.settings["suffix"] == ".csv"
            held = workspace.graph(*matrix.tocoo().coords) if as_graph else workspace.matrix(matrix)
            held.save(STORED)
        elif self.case.model:
            self._model = self.case.model(self.operands["model"])
            self._model.save(STORED)

    def by_command(self, workers: int | None) -> Timed:
        """The whole process, from the operands' files to the result's."""
        job, folder = JOBS[self.case.job], operands.scratch()
        arguments, named = self._split(self.files)
        if job.name == "export" or self.case.model:
            with hama.connect() as workspace:
                self._store(workspace)
            arguments[0] = f"hama://{STORED}"
        if job.name == "export":
            arguments.append(output := folder / f"result{named.pop('suffix')}")
        elif job.name == "import":
            arguments.append(output := "hama://result")
        elif job.output == "any":
            named["output"] = output = "hama://result"
        elif job.output:
            suffix = ".csv" if job.output == "table" else ".npz" if self.sparse else ".npy"
            named["output"] = output = folder / f"result{suffix}"
        else:
            output = None
        undirected = any(".undirected" in path.suffixes for path in self.files.values())
        for name, value in (named | {"undirected": undirected, "workers": workers}).items():
            flag = "-" * min(len(name), 2) + name.replace("_", "-")
            for each in value if isinstance(value, list) else [value]:
                if each is not None and each is not False:
                    arguments += [flag] if each is True else [flag, each]
        command = partial(python, "-m", "hama_ops", job.name, *arguments, "--json")
        run = timed(command, PROCESS, kernels=timing.kernels_on_disk)
        if output is None:
            return run._replace(answer=json.loads(run.answer)[FIGURES[job.name]])
        if isinstance(output, Path):
            return run._replace(answer=output)
        with hama.connect() as workspace:
            return run._replace(answer=_plain(workspace.load(output)))


def _afresh(given: Operands) -> Operands:
    """Without the forms that peers have made of them."""
    return {name: replace(v) if isinstance(v, Edges) else v for name, v in given.items()}


def _kernels(workspace: hama.Workspace) -> float:
    apart = (
        {} if workspace.context.cluster.embedded else workspace.client.run(timing.kernel_seconds)
    )
    return timing.kernel_seconds() + sum(apart.values())


def _plain(answer: Any) -> Any:
    """An answer as an array or a sparse array, whichever side gave it, and wherever it lies."""
    answer = fetched(answer)
    if isinstance(answer, Path):
        answer = operands.read(answer)
    if isinstance(answer, dict):
        return list(answer.values())[1]
    if isinstance(answer, hama.VertexValues):
        return answer.to_arrow()[1].to_numpy()
    if isinstance(answer, hama.Graph):
        answer = answer.to_matrix()
    if isinstance(answer, hama.Matrix):
        return answer.to_scipy() if answer.sparse else answer.to_numpy()
    return answer


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
