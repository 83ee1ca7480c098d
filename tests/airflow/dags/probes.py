"""DAGs that only the tests run."""

import time
from datetime import timedelta

import dask
from airflow.sdk import DAG

from hama_ops.airflow import operators as ops
from hama_ops.airflow.sensors import HamaSensor
from hama_ops.engines import task_cache

RETRIED = {"retries": 1, "retry_delay": timedelta(0)}


def echo(ws, **given):
    return given


def identity(ws):
    return ws.matrix([[1.0, 0], [0, 1]])


def double_twice(ws):
    ws.load("b")
    for _ in range(2):
        (2 * ws.load("a")).save("a")
    return ws.load("b")


class Halfway(ops.HamaPageRankOperator):
    """Saves after every iteration, and on its first try stays at the tenth."""

    def execute(self, context):
        self.stays = context["ti"].try_number == 1
        task_cache.WORK_PER_COST = 1e-9  # each try has a process of its own
        with dask.config.set({"hama.epoch-seconds": 0}):
            return super().execute(context)

    def _watch(self, progress):
        super()._watch(progress)
        if self.stays and progress.figures.get("iteration", 0) >= 10:
            self.log.info("waiting to be killed")
            time.sleep(300)


with DAG("probe_solve", default_args=RETRIED):
    ops.HamaSolveOperator(
        task_id="solve",
        a="{{ params.a | default('hama://a') }}",
        b="hama://b",
        method="cg",
        preconditioner="none",  # so that a test can count on the iterations
        round_iterations="{{ params.round | default(None) }}",
        rtol="{{ params.rtol | default(None) }}",
        max_iterations="{{ params.limit | default('') }}",
        target="{{ params.target | default('hama://x') }}",
        hama_conn_id="{{ params.connection | default(None) }}",
    )

with DAG("probe_save", default_args=RETRIED):
    target = "{{ params.target | default('hama://m') }}"
    ops.HamaRunOperator(task_id="save", function=identity, target=target)

with DAG("probe_loads", default_args=RETRIED):
    ops.HamaRunOperator(task_id="double", function=double_twice, target="hama://x")

with DAG("probe_two_stores"):
    saved = ops.HamaRunOperator(task_id="save", function=identity, target="hama://m").output
    waited = HamaSensor(task_id="wait", name=saved).output
    returned = ops.HamaRunOperator(task_id="echo", function=echo, arguments={"m": saved}).output
    there = {"hama_conn_id": "other"}
    ops.HamaExportOperator(task_id="export", name=saved, target="{{ params.file }}", **there)
    HamaSensor(task_id="wait_there", name=saved, **there)
    for task, given in {"from_sensor": waited, "from_function": returned}.items():
        ops.HamaRunOperator(task_id=task, function=echo, arguments={"given": given}, **there)

with DAG("probe_two_outputs", default_args=RETRIED):
    ops.HamaQrOperator(task_id="qr", a="hama://a", r_output="hama://r", target="hama://q")

with DAG("probe_chain", default_args=RETRIED):
    found = HamaSensor(
        task_id="wait", name="g", after="{{ params.after }}", poke_interval=0.1, timeout=0.3
    )
    ops.HamaBfsOperator.partial(task_id="bfs", graph=found.output).expand(source=[7, "007"])
    ops.HamaExportOperator(task_id="export", name=found.output, target="{{ params.file }}")
    ops.HamaRunOperator(
        task_id="echo",
        function=echo,
        arguments={"graph": found.output, "given": "{{ params.given }}"},
    )

with DAG("probe_timeout"):
    ops.HamaPageRankOperator(
        task_id="rank",
        graph="hama://g",
        iterations=10**9,
        target="hama://never",
        execution_timeout=timedelta(seconds=12),
    )

with DAG("probe_halfway", default_args=RETRIED):
    Halfway(
        task_id="rank",
        graph="hama://g",
        damping="{{ params.damping }}",
        iterations=20,
        target="hama://{{ params.name }}",
    )
