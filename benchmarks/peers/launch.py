"""Starts the peers that run in processes of their own: mpi4py, PETSc and GraphX."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.harness import Measured, Missing, installed

RANKS = 2
ROOT = Path(__file__).parents[2]
DEBIAN_PYTHON = "/usr/bin/python3"


@contextmanager
def operands(**arrays: Any) -> Iterator[Path]:
    """A folder from which a peer reads these, before its clock starts."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            if sp.issparse(array):
                sp.save_npz(Path(folder, name), sp.csr_matrix(array), compressed=False)
            else:
                np.save(Path(folder, name), array)
        yield Path(folder)


class Ranks:
    """An MPI program that has read its operands, and waits."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self._process, self._folder = process, folder
        self.pids = [told["pid"] for told in self._hear()]

    def _hear(self) -> list[dict[str, Any]]:
        told = [json.loads(self._process.stdout.readline()) for _ in range(RANKS)]
        return sorted(told, key=lambda message: message["rank"])

    def go(self) -> None:
        (self._folder / "go").touch()

    def run(self) -> Measured:
        """The answer is the result's rows, and the facts of the run."""
        self.go()
        told = self._hear()
        rows = np.concatenate([np.load(self._folder / f"answer-{r}.npy") for r in range(RANKS)])
        return Measured((rows, told[0]["facts"]), told[0]["seconds"], sum(t["peak"] for t in told))


@contextmanager
def _started(command: Sequence[Any], folder: Path, **variables: str) -> Iterator[Ranks]:
    (folder / "go").unlink(missing_ok=True)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, cwd=ROOT) as process:
        try:
            yield Ranks(process, folder)
        except BaseException:
            process.terminate()
            raise


def mpi(folder: Path, work: str, warm: bool = True) -> AbstractContextManager[Ranks]:
    """A context with the waiting `Ranks` of mpi.py, which have done the work once if `warm`."""
    installed("mpi4py", "mpi4py")
    if not (mpiexec := Path(sys.executable).with_name("mpiexec")).exists():
        raise Missing("mpich is not installed")
    program = sys.executable, "-m", "benchmarks.peers.mpi", folder, work, "warm" * warm
    return _started([mpiexec, "-n", str(RANKS), *program], folder)


@cache
def _petsc_build() -> Path:
    builds = sorted(Path("/usr/lib/petscdir").glob("*/*-real/lib/python3/dist-packages"))
    if not builds or subprocess.run([DEBIAN_PYTHON, "-c", "import scipy"]).returncode:
        raise Missing("PETSc is not installed: apt install python3-petsc4py python3-scipy")
    return builds[-1]


def petsc(folder: Path, kind: str, module: str = "petsc") -> Measured:
    options = f"-n {RANKS} --allow-run-as-root --bind-to core --mca btl self,vader".split()
    program = DEBIAN_PYTHON, "-m", f"benchmarks.peers.{module}", folder, kind
    command = ["mpiexec.openmpi", *options, *program]
    with _started(command, folder, PYTHONPATH=str(_petsc_build())) as ranks:
        return ranks.run()


def petsc_multigrid(kind: str, **arrays: Any) -> Callable[[], Measured]:
    """Writes the operands. The function is then a whole PETSc program, from those files to x."""
    _petsc_build()
    stack = ExitStack()
    folder = stack.enter_context(operands(**arrays))

    def run() -> Measured:
        (x, _), seconds, peak = petsc(folder, kind, "petsc_multigrid")
        return Measured(x, seconds, peak)

    weakref.finalize(run, stack.close)
    return run


def graphx(sources: np.ndarray, targets: np.ndarray, iterations: int) -> Measured:
    """The answer is a line of ids and a line of their ranks."""
    jars = Path(installed("pyspark", "pyspark").__file__).with_name("jars") / "*"
    if not shutil.which("java"):
        raise Missing("Java is not installed")
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([sources, targets]).astype(">i4").tofile(Path(folder, "edges"))
        source = Path(__file__).with_name("GraphX.scala")
        compiler = "scala.tools.nsc.Main", "-usejavacp", "-d", folder, source
        subprocess.run(["java", "-cp", jars, *compiler], check=True)
        opened = ["java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch"]
        options = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened]
        options += ["-Xmx12g", "-XX:+UseParallelGC", "-cp", f"{jars}{os.pathsep}{folder}"]
        command = ["java", *options, "GraphX", folder, str(iterations)]
        printed = subprocess.check_output(
            command, env={**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"}
        )
        ranks = np.fromfile(Path(folder, "ranks"), ">f8").reshape(-1, 2).T
    seconds, peak = printed.split()[-2:]
    return Measured(ranks[:, ranks[0].argsort()], float(seconds), int(peak))
