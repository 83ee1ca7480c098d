"""The rows of the scoreboard, and the order in which they are measured."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby, product
from operator import attrgetter
from typing import Any, NamedTuple

import hama_ops as hama
from benchmarks.peers.rounds import round_seconds
from benchmarks.scoreboard import graphs, matrices, timing
from benchmarks.scoreboard.case import SMALL, Case
from benchmarks.scoreboard.contest import Contest, described
from benchmarks.scoreboard.timing import Effort, Timed, python, timed
from hama_ops.jobs import JOBS

FAMILIES = [*graphs.FAMILIES, *matrices.FAMILIES]
WORKERS = {"default": None, "processes": 2}
NOT_BUILT_IN = {"run"}  # a user's own function

Record = dict[str, Any]


class Row(NamedTuple):
    family: int
    case: Case
    size: str  # small or large
    route: str  # python, first or command
    setup: str

    @property
    def name(self) -> str:
        return f"{self.case.name}/{self.size}/{self.route}/{self.setup}"


def jobs_without_rows() -> set[str]:
    return JOBS.keys() - NOT_BUILT_IN - {case.job for cases in FAMILIES for case in cases}


def every_row(all_commands: bool) -> list[Row]:
    """Each job's command runs on one shape, unless `all_commands`. Graph jobs take turns."""
    cases = [(number, case) for number, family in enumerate(FAMILIES) for case in family]
    titles = list(dict.fromkeys(case.title or case.job for _, case in cases))
    rows = []
    for number, case in cases:
        title = case.title or case.job
        shapes = [other.shape for _, other in cases if (other.title or other.job) == title]
        on_graph = number < len(graphs.SHAPES)
        chosen = shapes[titles.index(title) % len(shapes) if on_graph else 0]
        ways = [("small", "python")] * bool(case.input.small)
        ways += [("large", "first")] * on_graph + [("large", "python")] * case.repeatable
        if case.command and (all_commands or case.shape == chosen):
            ways += [("large", "command")] + [("small", "command")] * bool(case.input.small)
        rows += [Row(number, case, *way, setup) for way, setup in product(ways, WORKERS)]
    return rows


@cache
def _round_as_process(workers: int | None) -> float:
    one = partial(python, "-m", "benchmarks.peers.rounds", workers or 0)
    return timed(one, Effort(3, 10)).seconds


class Board:
    """Peers run while no cluster is up. A row that fails becomes a record of why."""

    def __init__(self, size: float, every_peer: bool) -> None:
        self._size, self._every_peer = size, every_peer
        self._contests: dict[tuple[str, str], Contest | Exception] = {}

    def size_of(self, row: Row) -> float:
        small = row.case.input.small or 0
        return small if row.size == "small" else max(self._size, small)

    def measure(self, rows: list[Row]) -> Iterator[Record]:
        """Python's rows first, and then the commands, those on the default cluster first."""
        in_python = sorted(
            (r for r in rows if r.route != "command"), key=lambda r: r.size == "large"
        )
        for family in sorted({row.family for row in in_python}):
            mine = [row for row in in_python if row.family == family]
            for row in mine:
                self._contest(row)
            for setup in WORKERS:
                yield from self._in_python([row for row in mine if row.setup == setup])
        for row in sorted(
            (r for r in rows if r.route == "command"), key=attrgetter("setup", "size")
        ):
            yield self._record(row, partial(self._by_command, row))

    def _contest(self, row: Row) -> Contest | Exception:
        if (key := (row.case.name, row.size)) not in self._contests:
            contest = Contest(row.case, self.size_of(row), row.size == "small")
            if not contest.small and row.case.input.small:  # the peers' first calls
                self._contest(row._replace(size="small"))
            try:
                contest.time_peers(self._every_peer)
                self._contests[key] = contest
            except Exception as error:
                self._contests[key] = error.with_traceback(None)
        return self._contests[key]

    def _in_python(self, rows: list[Row]) -> Iterator[Record]:
        with ExitStack() as stack:
            workspace = None
            for _, group in groupby(rows, attrgetter("case.name", "size")):
                for row in group:
                    if workspace is None:
                        workspace = stack.enter_context(hama.connect(workers=WORKERS[row.setup]))
                        one_round = min(round_seconds(workspace.client) for _ in range(2))
                    record = self._record(row, partial(_in_python, row, workspace, one_round))
                    yield record
                    if "TimeoutError" in record.get("broken", ""):  # its tasks may still run
                        stack.close()
                        workspace = None
                        break
                if isinstance(contest := self._contest(row), Contest):
                    contest.release()

    def _by_command(self, row: Row, contest: Contest) -> tuple[Timed, str, Timed, float]:
        allowed = _round_as_process(WORKERS[row.setup]) if contest.small else 0
        peer = contest.fastest_script
        return contest.by_command(WORKERS[row.setup]), *peer, allowed

    def _record(self, row: Row, measure: Callable[[Contest], tuple[Any, ...]]) -> Record:
        group = SMALL if row.size == "small" else row.case.group
        record: Record = {"name": row.name, "group": group, "size": self.size_of(row)}
        try:
            if isinstance(contest := self._contest(row), Exception):
                raise contest
            with timing.time_limit():
                ours, peer, theirs, one_round = measure(contest)
                record |= {
                    "ratio": ours.seconds / (theirs.seconds + one_round),
                    "seconds": ours.seconds,
                    "peer": peer,
                    "peer seconds": theirs.seconds,
                    "round": one_round,
                    "peers": {name: run.seconds for name, run in contest.peers.items()},
                    "left out": contest.left_out,
                }
                if row.setup == "default" and row.route != "command":
                    record["cpu"] = [ours.cpu, theirs.cpu]
                contest.check(ours.answer)
        except Exception as error:
            record["broken"] = described(error)
        return record


def _in_python(
    row: Row, workspace: hama.Workspace, one_round: float, contest: Contest
) -> tuple[Timed, str, Timed, float]:
    return contest.in_python(workspace, row.route), *contest.fastest(), one_round * contest.small
