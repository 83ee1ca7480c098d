"""The DAGs that are made from the jobs' definitions."""

import inspect
from typing import Literal

import numpy as np
import pytest

import hama_ops as hama
from hama_ops.jobs import JOBS, Parameter


@pytest.mark.parametrize("name", sorted(JOBS.keys() - {"run"}))
def test_a_form_has_every_parameter_and_passes_on_its_default(dags, name):
    from hama_ops.airflow.arguments import convert

    job, dag = JOBS[name], dags["hama_" + name.replace("-", "_")]
    [task], filled = dag.tasks, dag.params.dump()
    for parameter in job.parameters + job.options:
        assert dag.params.get_param(parameter.name).description == parameter.help
        if parameter.default is not inspect.Parameter.empty:
            given = task.render_template(getattr(task, parameter.name), {"params": filled})
            assert convert(parameter, given) == parameter.default


def test_no_form_calls_a_function_that_it_is_given(dags):
    assert "hama_run" not in dags


def test_a_form_refuses_what_is_missing_or_of_another_type(dags):
    from airflow.sdk.exceptions import ParamValidationError

    from hama_ops.airflow.forms import _field

    params = dags["hama_bfs"].params
    for name, value in [("graph", ""), ("source", []), ("max_depth", "far"), ("header", "maybe")]:
        with pytest.raises(ParamValidationError):
            params.get_param(name).resolve(value)
    choice = _field(Parameter("side", Literal["in", "out"] | None, "", None, False), None)
    assert choice.schema["enum"] == [None, "in", "out"]


def test_an_error_names_the_fields_that_mend_it(run, tmp_path, capfd, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "hama_ops")
    (tmp_path / "calls.csv").write_text("at,cell,who,whom\n1,x,{{ ds }},007\n2,y,007,7\n")
    form = {"graph": "calls.csv ", "source": ["{{ ds }}"], "target": "hops.csv"}
    assert run("hama_bfs", "failed", **form)["bfs"].try_number == 1
    assert "(in the form or operator: source_column; target_column)" in capfd.readouterr().out

    run("hama_bfs", source_column="who", target_column="whom", directed="yes", **form)
    log = capfd.readouterr().out + caplog.text
    assert f"Opening {tmp_path}/calls.csv" in log
    assert "Read calls.csv: " in log
    assert f"Wrote {tmp_path}/hops.csv" in log
    rows = [line.split(",") for line in (tmp_path / "hops.csv").read_text().splitlines()[1:]]
    assert {id_: float(hops) for id_, hops in rows} == {"{{ ds }}": 0, "007": 1, "7": 2}


def test_a_field_may_be_named_as_a_method_of_a_mapping(run, tmp_path):
    np.save(fixed := tmp_path / "fixed.npy", [0])
    with hama.connect() as ws:
        ws.matrix([[2.0, 1], [1, 2]]).save("a")
        ws.matrix([0.0, 7]).save("b")
        run("hama_solve", a="hama://a", b="hama://b", fixed=str(fixed), values="3")
        assert ws.load("solve").to_numpy() == pytest.approx([3, 2])
