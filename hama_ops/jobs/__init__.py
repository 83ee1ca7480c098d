"""One definition of each job, shared by the command line and Airflow."""

from hama_ops.jobs import factors, graphs, matrices, programs, solvers, transfers  # noqa: F401
from hama_ops.jobs.definition import JOBS, JobDefinition, Parameter
from hama_ops.jobs.outputs import check_target
from hama_ops.jobs.running import plan, run

__all__ = ["JOBS", "JobDefinition", "Parameter", "check_target", "plan", "run"]
