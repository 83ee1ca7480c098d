"""A DAG for each job, whose trigger form is made from the job's definition."""

from __future__ import annotations

import inspect
from datetime import timedelta
from functools import cache
from typing import Any

from airflow.sdk import DAG, Param
from pydantic import TypeAdapter

from hama_ops.airflow.operators import operator_of
from hama_ops.jobs import JOBS, JobDefinition, Parameter
from hama_ops.jobs.inputs import SCHEME

# `run` would let whoever may trigger a DAG call any function on the task's machine.
WITH_FORM = [job for job in JOBS.values() if job.name != "run"]
REQUIRED = inspect.Parameter.empty
SETTINGS, READING = "Settings", "How to read the file"
PURPOSE = Parameter("purpose", str | None, "A note to keep with a stored result.", None, False)


def dag_id(job: JobDefinition) -> str:
    return "hama_" + job.name.replace("-", "_")


def purpose_of(job: JobDefinition) -> str:
    return (inspect.getdoc(job.function) or "").partition("\n")[0]


def form_dag(job: JobDefinition) -> DAG:
    """A DAG of one task, which runs the job on what its form was given."""
    needed = [p for p in job.parameters if p.positional or p.default is REQUIRED] + _target(job)
    settings = [p for p in job.parameters if p not in needed] + [PURPOSE] * _stores(job)
    sections = {None: needed, SETTINGS: settings, READING: list(job.options)}
    text = inspect.getdoc(job.function)
    with DAG(
        dag_id(job),
        description=purpose_of(job),
        doc_md=f"{text}\n\nGive files by their full path. As a command: `{job.example}`",
        tags=["hama"],
        is_paused_upon_creation=False,
        default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
        params={p.name: _field(p, title) for title, some in sections.items() for p in some},
    ) as dag:
        fields = {p.name: _expression(p) for some in sections.values() for p in some}
        operator_of(job.name)(task_id=job.name, **fields)
    return dag


def _stores(job: JobDefinition) -> bool:
    return job.output is not None or job.name == "import"


def _target(job: JobDefinition) -> list[Parameter]:
    if job.name == "import":
        return [Parameter("target", str, "The name to store it under.", REQUIRED, True)]
    if job.name == "export":
        return [Parameter("target", str, "The file to write.", REQUIRED, True)]
    about = "Where the result goes: hama://NAME, which the catalog can download, or a file."
    return [Parameter("target", str, about, SCHEME + job.name, True)] * _stores(job)


def _expression(parameter: Parameter) -> str:
    """A lone expression is evaluated once, so what the user typed is never taken for a template.

    A subscript, because `params.values` would be the mapping's method.
    """
    pasted = parameter.positional and parameter.type is str  # a path, often with a space after it
    return f"{{{{ params[{parameter.name!r}]{' | trim' * pasted} }}}}"


def _field(parameter: Parameter, section: str | None) -> Param:
    # Airflow's field for numbers drops the e of 1e-8, so a real number gets a field for text.
    real = parameter.type in (float, float | None)
    schema = {"title": parameter.name, **_schema(str if real else parameter.type)}
    schema |= {"section": section} if section else {}
    if parameter.default is REQUIRED:
        least = {"string": {"minLength": 1}, "array": {"minItems": 1}}.get(str(schema["type"]), {})
        return Param(description=parameter.help, schema=schema | least)
    if real:
        del schema["type"]
        schema["anyOf"] = [{"type": kind} for kind in ("string", "number", "null")]
        default = None if parameter.default is None else str(parameter.default)
        return Param(default, parameter.help, schema=schema)
    if isinstance(schema["type"], str) and not parameter.positional:
        schema["type"] = [schema["type"], "null"]  # an emptied field means the default
    return Param(parameter.default, parameter.help, schema=schema)


@cache
def _schema(kind: Any) -> dict[str, Any]:
    """The JSON schema of a type, with a list of types where pydantic gives `anyOf`."""
    if kind == bool | None:  # Airflow would draw a switch, which cannot say "as the file says"
        shown = {"null": "automatic"}
        return {"type": ["string", "null"], "enum": [None, "yes", "no"], "values_display": shown}
    schema = TypeAdapter(kind).json_schema()
    if not (choices := schema.pop("anyOf", None)):
        return schema
    merged = {key: value for choice in choices for key, value in choice.items()}
    merged["type"] = [choice["type"] for choice in choices]
    if "enum" in merged and "null" in merged["type"]:
        merged["enum"] = [None, *merged["enum"]]
    return merged
