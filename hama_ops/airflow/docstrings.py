"""An operator's docstring, made from its job's definition."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterable

from hama_ops.jobs import JobDefinition, Parameter

TARGET = Parameter("target", str | None, "A file, or hama://NAME.", None, False)
PURPOSE = Parameter("purpose", str, "A note to keep with a stored result.", "", False)
CONNECTION = Parameter("hama_conn_id", str | None, "By default hama_default, if any.", None, False)
# For the example, where a stored name will not do.
SAMPLES = {"function": "jobs.py:main", "file": "/data/edges.csv", "source": "ann"}

TEMPLATE = """{summary}

It runs `hama {job}`. Every parameter is templated, and an input may be another task's `output`.
The task returns the job's summary. Bad input fails it at once, without retries.

Parameters
----------
{parameters}

Other Parameters
----------------
{others}
**kwargs : object
    Those of Airflow's `BaseOperator`, such as `task_id` and `retries`.

Examples
--------
>>> from hama_ops.airflow.operators import {name}
>>> task = {name}(
...     {arguments}
... )
"""


def of_operator(name: str, job: JobDefinition, *extra: Parameter) -> str:
    """`extra` are the parameters that the operator adds to the job's."""
    arguments: dict[str, object] = {"task_id": job.name}
    for parameter in job.parameters:
        if parameter.default is inspect.Parameter.empty:
            stored = 8 if parameter.type is int else f"hama://{parameter.name}"
            arguments[parameter.name] = SAMPLES.get(parameter.name, stored)
    if job.output:
        arguments["target"] = "hama://result"
    return TEMPLATE.format(
        name=name,
        job=job.name,
        summary=inspect.getdoc(job.function),
        parameters=_listed([*job.parameters, *extra, TARGET]),
        others=_listed([*job.options, PURPOSE, CONNECTION]),
        arguments=", ".join(f"{key}={value!r}" for key, value in arguments.items()),
    )


def _listed(parameters: Iterable[Parameter]) -> str:
    entries = []
    for parameter in parameters:
        kind = inspect.formatannotation(parameter.type).removesuffix(" | None")
        text = parameter.help
        if parameter.default is None:
            kind += ", optional"
        elif parameter.default is not inspect.Parameter.empty:
            text += f" By default {parameter.default!r}."
        entries += [f"{parameter.name} : {kind}", textwrap.indent(textwrap.fill(text, 92), "    ")]
    return "\n".join(entries)
