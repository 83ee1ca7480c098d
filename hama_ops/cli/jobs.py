"""A command for each job, built from its definition."""

import gc
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import hama_ops as hama
from hama_ops import jobs
from hama_ops.cli import running
from hama_ops.cli.options import (
    Command,
    Json,
    Locks,
    Memory,
    Scheduler,
    Store,
    Workers,
    WorkerTimeout,
)
from hama_ops.cli.output import add_commands, progress_bar, show
from hama_ops.cli.shell import shell
from hama_ops.errors import InputError
from hama_ops.jobs.inputs import SCHEME

Output = Annotated[str | None, typer.Option("--output", "-o", help="A file, or hama://NAME.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The name to store it under.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="The file to write.")]
# These jobs take their output as a last operand.
OUTPUTS = {"import": Name, "export": File}
# The readers' messages serve Python too, and name an option by its keyword.
SPELLINGS = {
    "the header option": "--header, --no-header or --header-line N",
    "the source option": "--source-column",
    "the target option": "--target-column",
    "turn weights off": "--weight none",
}


def register(app: typer.Typer) -> None:
    for job in jobs.JOBS.values():
        described = inspect.getdoc(job.function)
        epilog = f"Example: {job.example}"
        app.command(job.name, cls=Command, help=described, epilog=epilog)(_command(job))
    add_commands(app, shell, running.jobs)


def _execute(
    job: jobs.JobDefinition,
    *,
    purpose: Annotated[str, typer.Option(help="A note to keep with a stored result.")] = "",
    store: Store = None,
    locks: Locks = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory: Memory = None,
    worker_timeout: WorkerTimeout = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the plan; run nothing.")] = False,
    report: Annotated[bool, typer.Option("--report", help="Show the cost by stage.")] = False,
    as_json: Json = False,
    **arguments: Any,
) -> None:
    output = arguments.pop("output", None)
    if job.name == "import":
        output = SCHEME + output.removeprefix(SCHEME)
    jobs.check_target(job, output)
    cluster: dict[str, Any] = {"scheduler": scheduler, "workers": workers, "memory": memory}
    cluster["worker_timeout"] = worker_timeout
    with progress_bar(), hama.connect(store=store, locks=locks, **cluster) as workspace:
        if not gc.isenabled():
            # All that was imported lives on. Searching it for garbage, during the imports and
            # again at the exit, took a fifth of a small job's time.
            gc.freeze()
            gc.enable()
        if explain:
            plan = jobs.plan(workspace, job, arguments)
        else:
            summary = jobs.run(workspace, job, arguments, output, purpose)
    if not explain:
        show(summary if as_json else _readable(summary, report), as_json)
    elif as_json:
        show(plan.summary(), as_json)
    else:
        print(plan)


def _readable(summary: dict[str, Any], whole: bool) -> dict[str, Any]:
    """The summary with its report laid flat: all of it, or only what was out of the ordinary."""
    report = summary.pop("report")
    stages = [
        [f"{stage['seconds']:9.3f} s in {stage['vertices']:5} x", name]
        for name, stage in report.pop("stages").items()
    ]
    if whole:
        # An algorithm may count its own supersteps, and the report counts those of every loop.
        costs = {f"total_{name}" if name in summary else name: n for name, n in report.items()}
        return {**summary, **costs, "stages": stages}
    return summary | {name: report[name] for name in ("resumed", "retries") if report[name]}


def _command(job: jobs.JobDefinition) -> Callable[..., None]:
    def command(**arguments: Any) -> None:
        try:
            _execute(job, **arguments)
        except InputError as error:
            raise InputError(_with_flags(job, str(error))) from error

    parameters = [_parameter(parameter) for parameter in job.parameters]
    if job.name in OUTPUTS:
        parameters.append(_keyword("output", OUTPUTS[job.name], inspect.Parameter.empty))
    elif job.output:
        parameters.append(_keyword("output", Output, None))
    parameters += map(_parameter, job.options)
    parameters += list(inspect.signature(_execute).parameters.values())[1:-1]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _with_flags(job: jobs.JobDefinition, message: str) -> str:
    """Adds how to type the options that a message asks for."""
    flags = {f"the {option.name} option": _flags(option) for option in job.options} | SPELLINGS
    wanted = [flag for phrase, flag in flags.items() if phrase in message]
    return f"{message} ({'; '.join(wanted)})" if wanted else message


def _parameter(parameter: jobs.Parameter) -> inspect.Parameter:
    if parameter.positional:
        info = typer.Argument(metavar=parameter.name.upper(), help=parameter.help)
    else:
        info = typer.Option(_flags(parameter), help=parameter.help)
    return _keyword(parameter.name, Annotated[parameter.type, info], parameter.default)


def _flags(parameter: jobs.Parameter) -> str:
    name = parameter.name.replace("_", "-")
    if parameter.type == bool | None or parameter.default is True:
        return f"--{name}/--{'un' if name == 'directed' else 'no-'}{name}"
    return f"-{name}" if len(name) == 1 else f"--{name}"


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
