"""One definition of each job, shared by the command line and Airflow."""

from hama_ops.jobs import factors, graphs, matrices, solvers, transfers  # noqa: F401  they register
from hama_ops.jobs.definition import JOBS, Job, Parameter
from hama_ops.jobs.running import check_target, run

__all__ = ["JOBS", "Job", "Parameter", "check_target", "run"]
