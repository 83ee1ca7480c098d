"""### Import, multiply, solve

Imports a matrix A and a vector b from files, forms A², and solves A² x = b. Each step hands the
next the exact version that it stored. With the form left empty, the first step writes two small
files.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Param, get_current_context, task

from hama_ops.airflow.operators import HamaImportOperator, HamaMultiplyOperator, HamaSolveOperator
from hama_ops.settings import home

FILE: dict = {"type": ["string", "null"], "description": "A path that Airflow's workers can read."}


@task(multiple_outputs=True)
def find_files() -> dict[str, str]:
    params = get_current_context()["params"]
    if params["a"] or params["b"]:
        return {"a": params["a"], "b": params["b"]}
    samples = {"a": "4,1,0\n1,4,1\n0,1,4\n", "b": "1\n2\n3\n"}
    (folder := home() / "samples").mkdir(parents=True, exist_ok=True)
    for name, text in samples.items():
        if not (folder / f"{name}.csv").exists():
            (folder / f"{name}.csv").write_text(text)
    return {name: str(folder / f"{name}.csv") for name in samples}


with DAG(
    "hama_import_multiply_solve",
    description="Import a matrix and a vector, square the matrix, and solve",
    doc_md=__doc__,
    tags=["hama"],
    is_paused_upon_creation=False,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "a": Param(None, title="File of A", **FILE),
        "b": Param(None, title="File of b", **FILE),
        "rtol": Param(1e-8, type="number", exclusiveMinimum=0, maximum=1, title="Tolerance"),
    },
):
    files: Any = find_files()
    a = HamaImportOperator(task_id="import_a", file=files["a"], target="hama://example/files/a")
    b = HamaImportOperator(task_id="import_b", file=files["b"], target="hama://example/files/b")
    square = HamaMultiplyOperator(
        task_id="multiply", a=a.output, b=a.output, target="hama://example/files/square"
    )
    HamaSolveOperator(
        task_id="solve",
        a=square.output,
        b=b.output,
        rtol="{{ params.rtol }}",
        target="hama://example/files/x",
    )
