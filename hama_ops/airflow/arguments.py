"""From an operator's rendered fields to a job's arguments, and from its summary to an XCom."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from hama_ops.errors import InputError
from hama_ops.jobs import JobDefinition, Parameter
from hama_ops.jobs.inputs import SCHEME

FIELD_BYTES = 32_000


def convert(parameter: Parameter, value: Any, store: str | None = None) -> Any:
    """The value in the parameter's type. An empty field of a form means the default.

    `store` is the one in which the task will look for a stored name.
    """
    if parameter.name == "arguments" and isinstance(value, Mapping):  # of a user's function
        return {name: exact(item, store) for name, item in value.items()}
    value = exact(value, store)
    if value is None or value == "":
        if parameter.default is inspect.Parameter.empty:
            raise InputError(f"{parameter.name} is empty. {parameter.help}")
        return None
    if parameter.type in (list[str], list[str] | None) and not isinstance(value, list | tuple):
        value = [value]
    adapter = TypeAdapter(parameter.type, config=ConfigDict(coerce_numbers_to_str=True))
    try:
        return adapter.validate_python(
            os.fspath(value) if isinstance(value, os.PathLike) else value
        )
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"{parameter.name} cannot be {value!r:.200}: {reason}") from None


def with_fields(job: JobDefinition, message: str) -> str:
    """Adds the fields that a reader's message asks for."""
    spellings = {
        "the header option": "header or header_line",
        "the source option": "source_column",
        "the target option": "target_column",
        "turn weights off": "weight, set to none",
    }
    fields = {f"the {option.name} option": option.name for option in job.options} | spellings
    wanted = [field for phrase, field in fields.items() if phrase in message and job.options]
    return f"{message} (in the form or operator: {'; '.join(wanted)})" if wanted else message


def exact(value: Any, store: str | None) -> Any:
    """An earlier task's summary, or an asset event's extra, stands for what that task made.

    That is a version, a file or a returned value. It is an error if the text now means another.
    """
    kinds = {"job", "report"}, {"job", "output"}, {"output", "version", "store"}
    if not isinstance(value, Mapping) or not any(keys <= value.keys() for keys in kinds):
        return value
    if not {"output", "result"} & value.keys():
        raise InputError(f"the earlier {value['job']} task kept nothing: set its target")
    made, theirs = value.get("output", value.get("result")), value.get("store")
    names_a_version = f'"{SCHEME}' in json.dumps(
        made, default=str
    )  # a function may return one at any depth
    if names_a_version and store and theirs and os.path.realpath(theirs) != os.path.realpath(store):
        raise InputError(
            f"{made!s:.300} is in the store {theirs}, and this task uses {store}: "
            "give both tasks one connection, or pass a file"
        )
    if value.get("stamp") and stamp(made) not in (value["stamp"], None):
        raise InputError(
            f"{made} has changed since the earlier task wrote it: "
            "give each run's file its own name, or use hama://NAME"
        )
    return made


def stamp(file: str) -> str | None:
    """A file's size and time, which stand in for a version. None if its file system won't tell."""
    import fsspec

    try:
        if "://" in file:
            system, file = fsspec.url_to_fs(file, skip_instance_cache=True)
        else:
            system = fsspec.filesystem("file")
        return f"{system.size(file)} bytes, {system.modified(file).isoformat()}"
    except (OSError, NotImplementedError):
        return None


def reference(function: Callable[..., Any]) -> str:
    """How the job `run` finds a function again. One from a lone file travels with the job."""
    name = getattr(function, "__qualname__", "")
    if not name.isidentifier():
        raise InputError(f"{function!r} must be defined by `def` at the top level of its file")
    module = function.__module__
    return f"{module if '.' in module else inspect.getfile(inspect.unwrap(function))}:{name}"


def small(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Strict JSON, with nothing so long that it belongs in the store instead."""
    plain = json.loads(json.dumps(summary, default=str), parse_constant=str)
    for name, value in plain.items():
        if (size := len(json.dumps(value))) > FIELD_BYTES:
            if name == "result":
                raise InputError(
                    f"the function returned {size:,} bytes, and a task may pass on "
                    f"{FIELD_BYTES:,}: return a matrix, graph or other result, and set target"
                )
            plain[name] = f"left out: {size:,} bytes"
    return plain
