"""From an operator's rendered fields to a job's arguments, and from its summary to an XCom."""

import inspect
import json
from collections.abc import Callable, Mapping
from os import PathLike, fspath
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from hama_ops.errors import InputError
from hama_ops.jobs import Parameter

FIELD_BYTES = 32_000


def convert(parameter: Parameter, value: Any) -> Any:
    """The value in the parameter's type. An empty field of a form means the default."""
    if parameter.name == "arguments" and isinstance(value, Mapping):  # of a user's function
        return {name: exact(item) for name, item in value.items()}
    value = exact(value)
    if value is None or value == "":
        if parameter.default is inspect.Parameter.empty:
            raise InputError(f"{parameter.name} is empty. {parameter.help}")
        return None
    if parameter.type == list[str] | None and not isinstance(value, list | tuple):
        value = [value]
    adapter = TypeAdapter(parameter.type, config=ConfigDict(coerce_numbers_to_str=True))
    try:
        return adapter.validate_python(fspath(value) if isinstance(value, PathLike) else value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"{parameter.name} cannot be {value!r:.200}: {reason}") from None


def exact(value: Any) -> Any:
    """An earlier task's summary stands for what it made: a version, a file or a returned value."""
    if isinstance(value, Mapping) and "job" in value and value.keys() & {"report", "output"}:
        if not {"output", "result"} & value.keys():
            raise InputError(f"the earlier {value['job']} task kept nothing: set its target")
        return value.get("output", value.get("result"))
    return value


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
