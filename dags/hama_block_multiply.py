"""### Block multiply

Loads two matrices, multiplies them block by block, and checks the product against a random vector.
Only a product that passes is published under the result's name.
"""

from __future__ import annotations

from datetime import timedelta
from typing import cast

from airflow.sdk import DAG, Param

import hama_ops as hama
from hama_ops.airflow import samples
from hama_ops.airflow.operators import HamaExportOperator, HamaMultiplyOperator, HamaRunOperator

SOURCE: dict = {
    "type": ["string", "null"],
    "description": "A file or hama://NAME. Empty for a sample.",
}


def verify(ws: hama.Workspace, a: str, b: str, product: str) -> str:
    """Freivalds' check: A (B v) = C v, to within rounding. It costs no second product."""
    import numpy as np

    A, B, C = (cast(hama.Matrix, ws.load(name)) for name in (a, b, product))
    v = ws.random(B.shape[1], seed=7)
    if B.labels[1] is not None:
        v = v.with_labels(B.labels[1])
    error = (A @ (B @ v) - C @ v).norm()
    precision = np.finfo(C.dtype if C.dtype.kind in "fc" else float).eps
    allowed = 8 * precision * B.shape[0] ** 0.5 * (abs(A) @ (abs(B) @ v)).norm()
    if not error <= allowed:
        raise hama.InputError(f"{product} is off by {error:.3g}, and rounding allows {allowed:.3g}")
    return product


with DAG(
    "hama_block_multiply",
    description="Load two matrices, multiply them, verify the product, and publish it",
    doc_md=__doc__,
    tags=["hama"],
    is_paused_upon_creation=False,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "a": Param(None, title="A", **SOURCE),
        "b": Param(None, title="B", **SOURCE),
        "size": Param(1000, type="integer", minimum=1, maximum=50_000, title="Side of a sample"),
        "method": Param("block", enum=["block", "iterative", "auto"], title="Method"),
        "result": Param(
            "hama://example/product",
            type="string",
            minLength=1,
            title="Result",
            description="hama://NAME, or a file.",
        ),
    },
):
    a, b = (
        HamaRunOperator(
            task_id=f"load_{operand}",
            function=samples.random_matrix,
            arguments={
                "source": f"{{{{ params.{operand} }}}}",
                "name": f"hama://example/multiply/{operand}",
                "size": "{{ params.size }}",
                "seed": seed,
            },
        )
        for seed, operand in enumerate("ab")
    )
    product = HamaMultiplyOperator(
        task_id="multiply",
        a=a.output,
        b=b.output,
        method="{{ params.method }}",
        target="hama://example/multiply/unverified",
        purpose="a product before its check",
    )
    verified = HamaRunOperator(
        task_id="verify",
        function=verify,
        arguments={"a": a.output, "b": b.output, "product": product.output},
    )
    HamaExportOperator(
        task_id="publish",
        name=verified.output,
        target="{{ params.result }}",
        purpose="a verified product",
    )
