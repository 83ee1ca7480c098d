"""What the scoreboard times: a job on one shape of input."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import scipy.io

from benchmarks import inputs, systems
from benchmarks.peers import operands

LARGE, BLAS, COMMUNITIES, SMALL = "large", "one BLAS or LAPACK call", "communities", "small"
Operands = dict[str, Any]  # by the names of the job's parameters


@dataclass(frozen=True)
class Input:
    """`make(1)` gives the large operands, and `make(0.1)` about a tenth of the entries."""

    name: str  # of its files
    make: Callable[[float], Operands]
    small: float | None  # the size that has under 100,000 entries

    def files(self, size: float) -> dict[str, Path]:
        """Made once, and kept until the code that makes inputs changes."""
        code = b"".join(Path(module.__file__).read_bytes() for module in (inputs, systems))
        parent = inputs.CACHE / f"inputs-{hashlib.sha256(code).hexdigest()[:8]}"
        for stale in set(inputs.CACHE.glob("inputs-*")) - {parent}:
            shutil.rmtree(stale)
        if not (folder := parent / f"{self.name}-{size:g}").exists():
            shutil.rmtree(draft := parent / "draft", ignore_errors=True)
            draft.mkdir(parents=True)
            for name, value in self.make(size).items():
                if name.endswith(".mtx"):
                    scipy.io.mmwrite(draft / name, value, symmetry="general")
                else:
                    operands.write(value, draft, name)
            draft.rename(folder)
        return {path.name.partition(".")[0]: path for path in sorted(folder.iterdir())}


def _itself(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Case:
    job: str  # as in hama_ops.jobs.JOBS
    shape: str
    input: Input
    # `judge(answer, **operands)` asserts what holds of every right answer, and returns what two
    # answers are compared by. `agree(judged, the reference's)` asserts that it is as good.
    judge: Callable[..., Any]
    agree: Callable[[Any, Any], None]
    settings: Mapping[str, Any] | Callable[[float], Mapping[str, Any]] = field(default_factory=dict)
    # `call(workspace, *operands, **settings)`, unless it is hama's function of the job's name.
    call: Callable[..., Any] | None = None
    output: Callable[[Any], Any] = _itself  # the part of the result that the command writes
    title: str = ""  # in place of the job's name
    group: str = LARGE
    # Slow peers that are expected to lose on the large input. Only `--all` times them there.
    losers: tuple[str, ...] = ()
    # Peers whose answers rest on random choices of their own, so that they are only judged.
    unlike: tuple[str, ...] = ()
    # The reference, from the operands, where no peer gives it.
    truth: Callable[..., Any] | None = None
    model: Callable[[Any], Any] | None = None  # ours, from the operand `model` that peers get
    command: bool = True  # whether a command can do this
    repeatable: bool = True  # false where a second call only finds the first one's result

    @property
    def name(self) -> str:
        return f"{self.title or self.job}/{self.shape}"

    def settings_at(self, size: float) -> Mapping[str, Any]:
        return self.settings(size) if callable(self.settings) else self.settings
