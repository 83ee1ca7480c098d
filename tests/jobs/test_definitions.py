import inspect

import pytest

import hama_ops as hama
from hama_ops.jobs import JOBS

COMMANDS_ONLY = {"export", "import", "run", "sparsity"}


@pytest.mark.parametrize("name", sorted(JOBS.keys() - COMMANDS_ONLY))
def test_a_job_has_the_defaults_of_its_python_function(name):
    attribute = {"expm": "expm_multiply"}.get(name, name.replace("-", "_"))
    owners = hama, hama.Workspace, hama.Graph, hama.Clusters, hama.SingularTriplets
    owner = next(o for o in owners if hasattr(o, attribute))
    python = inspect.signature(getattr(owner, attribute)).parameters
    shared = [parameter for parameter in JOBS[name].parameters if parameter.name in python]
    assert {p.name: p.default for p in shared} == {p.name: python[p.name].default for p in shared}
