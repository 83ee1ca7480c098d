"""Times every built-in job against its fastest peer, and prints the rows worst first.

A row is named JOB/SHAPE/SIZE/ROUTE/SETUP, as in bfs/road/large/first/default. SIZE is small or
large, ROUTE is python, first or command, and SETUP is default or processes. Each row is added to
the results as it is measured, and replaces an earlier one of its name.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import empty_home, machine, versions
from benchmarks.scoreboard import report
from benchmarks.scoreboard.rows import Board, Record, Row, every_row, jobs_without_rows
from benchmarks.scoreboard.timing import ROOT

PACKAGES = (
    "distributed numpy scipy numba networkit igraph python-graphblas scikit-learn sparse_dot_topn "
    "pyamg"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    add, flag = parser.add_argument, {"action": "store_true"}
    add("rows", nargs="*", metavar="ROWS", help="words of their names, as in bfs/large or svd")
    add("--size", type=float, default=1.0, help="scales the large inputs; has results of its own")
    add("--all", **flag, help="also time the peers known to lose, and commands on every shape")
    add("--resume", **flag, help="skip the rows that the results hold, unless they are broken")
    add("--minutes", type=float, default=float("inf"), help="stop at the first row to end later")
    add("--prepare", **flag, help="only make the inputs, which are kept")
    add("--list", **flag, help="only name the rows")
    add("--show", **flag, help="only print the results so far")
    add("--docs", **flag, help="also put the results into docs/benchmarks.md")
    add("--out", type=Path, default=inputs.CACHE, help="the folder for the results")
    return parser


def _matches(row: Row, words: str) -> bool:
    return set(words.split("/")) <= set(row.name.split("/"))


def _read(results: Path) -> dict[str, Record]:
    records = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    return {record["name"]: record for record in records}


def _measure(board: Board, rows: list[Row], results: Path, minutes: float) -> None:
    where = f"{machine()}, with " + ", ".join(map(" ".join, versions(PACKAGES).items()))
    started = time.monotonic()
    with empty_home(), results.open("a", buffering=1) as file, suppress(KeyboardInterrupt):
        for number, record in enumerate(measuring := board.measure(rows), 1):
            file.write(json.dumps(record | {"machine": where}) + "\n")
            spent = time.monotonic() - started
            print(f"{number}/{len(rows)} {spent:4.0f} s {report.line(record)}", file=sys.stderr)
            if spent > 60 * minutes:
                measuring.close()


def main() -> int:
    options = (parser := _parser()).parse_args()
    known = every_row(all_commands=True)
    if unknown := [words for words in options.rows if not any(_matches(r, words) for r in known)]:
        parser.error(f"no row matches {unknown[0]}; --list names them")
    rows = known if options.all else every_row(all_commands=False)
    rows = [r for r in rows if not options.rows or any(_matches(r, w) for w in options.rows)]
    options.out.mkdir(parents=True, exist_ok=True)
    results = options.out / f"scoreboard{f'-{options.size:g}' * (options.size != 1)}.jsonl"
    board = Board(options.size, options.all)
    done = {name for name, record in _read(results).items() if "broken" not in record}
    waiting = [row for row in rows if not (options.resume and row.name in done)]
    if options.list:
        print(*(row.name for row in waiting), sep="\n")
        return 0
    if options.prepare:
        for row in waiting:
            row.case.input.files(board.size_of(row))
        return 0
    if not options.show:
        _measure(board, waiting, results, options.minutes)

    held = _read(results)
    records = [held[row.name] for row in known if row.name in held]
    results.with_suffix(".md").write_text((page := report.markdown(records)) + "\n")
    if options.docs:
        report.paste(page, ROOT / "docs/benchmarks.md")
    shown = [held[row.name] for row in rows if row.name in held]
    print(report.worst_first(shown), report.summary(shown).replace("<br>", " / "), sep="\n\n")
    print(f"\nA cell is default / processes. The Markdown is in {results.with_suffix('.md')}.")
    if len(shown) < len(rows):
        print(f"{len(rows) - len(shown)} rows have not been measured: go on with --resume.")
    if missing := jobs_without_rows():
        print(f"These jobs have no row: {', '.join(sorted(missing))}.")
    return any("broken" in record for record in shown)


sys.exit(main())
