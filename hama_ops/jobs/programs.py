"""The job that runs a user's own function."""

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated, Any

from hama_ops.errors import InputError
from hama_ops.jobs.definition import Result, job
from hama_ops.jobs.inputs import Inputs


@job((), "any", """hama run jobs.py:count_words --arguments '{"path": "books/"}' -o counts.csv""")
def run(
    inputs: Inputs,
    function: Annotated[str, "Your function, as FILE.py:NAME or MODULE:NAME."],
    *,
    arguments: Annotated[str | None, "Its keyword arguments, as a JSON object."] = None,
) -> Result:
    """Run your own function, with a workspace as its first argument.

    A matrix, graph or other result that it returns goes to the output. Anything else is printed.
    """
    from hama_ops.engines.user_errors import blaming
    from hama_ops.programs.columns import jsonable

    given = _parsed(arguments)
    with _loaded(function) as loaded:
        try:
            inspect.signature(loaded).bind(inputs.workspace, **given)
        except TypeError as error:
            call = ", ".join(["workspace", *(f"{name}=..." for name in given)])
            raise InputError(f"cannot call {function}({call}): {error}") from error
        with blaming(function, ours=True):
            value = loaded(inputs.workspace, **given)
    if hasattr(value, "save") and hasattr(value, "write"):
        pairs = (
            {"pairs": len(value), "counters": value.counters} if hasattr(value, "counters") else {}
        )
        return Result(value, pairs)
    return Result(None, {} if value is None else {"result": jsonable(value)})


def _parsed(arguments: Any) -> Mapping[str, Any]:
    """Airflow may hand over the object itself."""
    try:
        given = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise InputError(
            f"the arguments are not JSON ({error}): keys need double quotes"
        ) from error
    if given is not None and not isinstance(given, Mapping):
        raise InputError("""the arguments must be a JSON object, such as '{"size": 3}'""")
    return given or {}


@contextmanager
def _loaded(reference: str) -> Iterator[Callable[..., Any]]:
    """The function. Meanwhile, modules beside its file or in the working folder can be imported."""
    from hama_ops.engines.user_errors import blaming

    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(f"name a function as FILE.py:NAME or MODULE:NAME, not {reference!r}")
    file = Path(where).expanduser().resolve() if where.lower().endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"there is no file {where!r}")
    folder = file.parent if file else Path.cwd()
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        with blaming(f"importing {where}"):
            module = _run_file(file) if file else _import(where)
        if not callable(found := getattr(module, name, None)):
            raise InputError(f"{where} has no function {name!r}")
        _send_along(known, folder)
        yield found
    finally:
        sys.path.remove(str(folder))


def _run_file(file: Path) -> Any:
    # Under a name of ours, since the file's own may be that of a module in use.
    spec = spec_from_file_location(f"hama_job_{file.stem.replace('.', '_')}", file)
    assert spec
    sys.modules[spec.name] = module = module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    _by_value(module)
    return module


def _import(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise InputError("there is no such module; a file's name must end in .py") from None
        raise


def _send_along(known: set[str], folder: Path) -> None:
    """Workers cannot import what lies in the user's folder, so its code travels with the job."""
    for name in sys.modules.keys() - known:
        file, top = getattr(sys.modules[name], "__file__", None), name.partition(".")[0]
        if (
            file
            and top != "hama_ops"
            and (Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top))
        ):
            _by_value(sys.modules[name])


def _by_value(module: Any) -> None:
    import cloudpickle

    cloudpickle.register_pickle_by_value(module)
