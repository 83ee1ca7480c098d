"""Pictures of a convergence history, a spectrum and a sparsity pattern. They need matplotlib."""

from __future__ import annotations

import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from hama_ops.engines.drawing import printable
from hama_ops.errors import InputError
from hama_ops.formats.output import replacing, require_writable
from hama_ops.formats.sources import PathLike, reported, shown

ENDINGS = (".png", ".svg", ".pdf")
INK = "#1f5fa8"
LOG_RANGE = 1000  # positive values that span more than this get a logarithmic axis


def check(path: PathLike) -> None:
    """Refuse, before any work is done, a picture that could not be made."""
    if _ending(path) not in ENDINGS:
        known = ", ".join(ENDINGS)
        raise InputError(f"cannot draw {shown(path)}: the name must end in one of {known}")
    if find_spec("matplotlib") is None:
        raise InputError(
            'drawing needs matplotlib: run `pip install ".[plot]"` in the hama-ops folder'
        )
    require_writable(os.fspath(path))


def convergence(
    path: PathLike, history: Sequence[float], title: str, label: str = "relative residual"
) -> None:
    """`history[i]`, the value after i iterations, on a logarithmic axis."""
    values = np.asarray(history, float)
    drawable = np.isfinite(values) & (values > 0)
    with _picture(path, title, "iteration", label) as axes:
        marker = "o" if len(values) <= 50 else ""
        axes.plot(np.where(drawable, values, np.nan), color=INK, marker=marker, markersize=4)
        if drawable.any():
            axes.set_yscale("log")
        if len(zeros := np.flatnonzero(values == 0)):  # they lie below any logarithmic axis
            on_axis = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(zeros, 0 * zeros, "v", color=INK, label="exactly 0", **on_axis)
            axes.legend()
        axes.grid(alpha=0.3)


def spectrum(
    path: PathLike, values: Sequence[float] | np.ndarray, title: str, label: str = "eigenvalue"
) -> None:
    """The values against their number, from 1."""
    points = np.asarray(values, float)
    with _picture(path, title, "number", label) as axes:
        size = 6 if len(points) <= 50 else 3
        axes.plot(np.arange(1, len(points) + 1), points, "o", color=INK, markersize=size)
        if len(points) and 0 < points.min() < points.max() / LOG_RANGE:
            axes.set_yscale("log")
        axes.grid(alpha=0.3)


def sparsity(path: PathLike, counts: np.ndarray, shape: Sequence[int], title: str) -> None:
    """`counts` holds the non-zeros in each of the equal bins that cover a matrix of `shape`."""
    with _picture(path, title, "column", "row", size=(6.8, 6)) as axes:
        from matplotlib import colors, ticker

        height, width = (max(1, side) for side in shape)
        most = int(counts.max(initial=0))
        image = axes.imshow(
            np.ma.masked_equal(counts, 0) if counts.size else np.ma.masked_all((1, 1)),
            cmap=colors.LinearSegmentedColormap.from_list(
                "ink", ["#7fb0e0" if most > 1 else INK, INK, "#071a33"]
            ),
            norm=colors.LogNorm(1, max(2, most)),
            extent=(-0.5, width - 0.5, height - 0.5, -0.5),
            aspect="equal" if 0.2 <= height / width <= 5 else "auto",
            interpolation="nearest",
        )
        axes.yaxis.set_major_locator(_whole_numbers())
        if most > 1:
            ticks = np.unique(np.geomspace(1, most, 6).round())
            bar = axes.figure.colorbar(image, shrink=0.7, ticks=ticks, format="{x:,.0f}")
            bar.ax.yaxis.set_minor_locator(ticker.NullLocator())
            bar.set_label("non-zeros in a cell")


@contextmanager
def _picture(
    path: PathLike, title: str, across: str, up: str, size: tuple[float, float] = (7, 4.4)
) -> Iterator[Any]:
    """Axes to draw on, which then become the file. pyplot is not used: it has global state."""
    check(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=150, layout="compressed")
    axes = figure.add_subplot()
    plain: dict[str, Any] = {"parse_math": False, "usetex": False}
    axes.set_title(textwrap.fill(printable(title), 64, max_lines=3), fontsize=11, **plain)
    axes.set_xlabel(across, **plain)
    axes.set_ylabel(printable(up), **plain)
    axes.xaxis.set_major_locator(_whole_numbers())
    yield axes
    name = os.fspath(path)
    with reported(name, "write"), replacing(name) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure.savefig(stream, format=_ending(path)[1:])


def _whole_numbers() -> Any:
    from matplotlib.ticker import MaxNLocator

    return MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def _ending(path: PathLike) -> str:
    return os.path.splitext(path)[1].lower()
