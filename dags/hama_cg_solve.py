"""### Conjugate gradients, in rounds

Solves A x = b for a symmetric positive definite A. The solve gives up its slot after each round,
and the next round goes on from the checkpoint, so the answer is that of one unbroken run. The
sample is the Poisson equation on a square grid, with a random right side.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param

from hama_ops.airflow import samples
from hama_ops.airflow.operators import HamaRunOperator, HamaSolveOperator

SOURCE: dict = {
    "type": ["string", "null"],
    "description": "A file or hama://NAME. Empty for a sample.",
}
COUNT: dict = {"type": "integer", "minimum": 1}

with DAG(
    "hama_cg_solve",
    description="Solve A x = b by conjugate gradients, in rounds, until it converges",
    doc_md=__doc__,
    tags=["hama"],
    is_paused_upon_creation=False,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "a": Param(None, title="A", **SOURCE),
        "b": Param(None, title="b", **SOURCE),
        "side": Param(200, title="Side of the sample's grid", maximum=10_000, **COUNT),
        # As text, because Airflow's field for numbers would drop the e of 1e-8.
        "rtol": Param(
            "1e-8",
            title="Tolerance",
            anyOf=[{"type": "string"}, {"type": "number", "exclusiveMinimum": 0, "maximum": 1}],
        ),
        "preconditioner": Param("auto", enum=["auto", "jacobi", "amg"], title="Preconditioner"),
        "round_iterations": Param(500, title="Iterations in a round", **COUNT),
        "max_iterations": Param(20_000, title="Iterations in all, at most", **COUNT),
        "result": Param(
            "hama://example/solution",
            type="string",
            minLength=1,
            title="Result",
            description="hama://NAME, or a file.",
        ),
    },
):
    a = HamaRunOperator(
        task_id="load_a",
        function=samples.poisson_matrix,
        arguments={
            "source": "{{ params.a }}",
            "name": "hama://example/solve/a",
            "side": "{{ params.side }}",
        },
    )
    b = HamaRunOperator(
        task_id="load_b",
        function=samples.right_side,
        arguments={"source": "{{ params.b }}", "name": "hama://example/solve/b", "a": a.output},
    )
    HamaSolveOperator(
        task_id="solve",
        a=a.output,
        b=b.output,
        method="cg",
        preconditioner="{{ params.preconditioner }}",
        rtol="{{ params.rtol }}",
        round_iterations="{{ params.round_iterations }}",
        max_iterations="{{ params.max_iterations }}",
        target="{{ params.result }}",
        purpose="x of A x = b",
    )
