"""Draws the paper's experiments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import installed

# By condition, then by engine: the seconds at each size.
Times = Mapping[str, Mapping[str, Sequence[float]]]


def scaleup(seconds: Sequence[float]) -> np.ndarray:
    """The paper's log(T(n) / T(500)), to base 10."""
    return np.log10(np.divide(seconds, seconds[0]))


def draw(path: Path, title: str, sizes: Sequence[int], times: Times) -> None:
    """A column for each condition, with the times above and the scaleups below."""
    figure = installed("matplotlib.figure", "matplotlib").Figure((10, 5.4), layout="constrained")
    above, below = figure.subplots(2, len(times), sharex=True, sharey="row")
    for top, bottom, (condition, engines) in zip(above, below, times.items(), strict=True):
        for engine, seconds in engines.items():
            style = {"color": "0.3", "linestyle": "--"} if engine == "MPI" else {}
            top.semilogy(sizes, seconds, marker="o", label=engine, **style)
            bottom.plot(sizes, scaleup(seconds), marker="o", **style)
        top.set_title(condition)
        bottom.set_xlabel("n")
        for axes in (top, bottom):
            axes.grid(alpha=0.3)
    above[0].set_ylabel("seconds")
    below[0].set_ylabel("scaleup, log10(T(n) / T(500))")
    above[0].legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=90)
