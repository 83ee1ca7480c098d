"""The `hama` command."""

from __future__ import annotations

import gc
import io
import logging
import os
import signal
import sys

import typer

from hama_ops.cli import jobs, stack, store
from hama_ops.engines.drawing import printable
from hama_ops.errors import HamaError
from hama_ops.jobs import JOBS
from hama_ops.runtime.processes import start_early
from hama_ops.settings import log

app = typer.Typer(
    help="Large matrix and graph jobs on Dask. An operand is a file, or hama://NAME.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
jobs.register(app)
store.register(app)
stack.register(app)


class _Notices(logging.Handler):
    """The library's warnings, as lines on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    arguments = sys.argv[1:] or ["--help"]
    if arguments[0] in JOBS:
        gc.disable()  # until the job has its libraries and its cluster
        if any(argument.partition("=")[0] == "--workers" for argument in arguments):
            start_early()
    sys.exit(run(arguments))


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status. A failure that a user can cause is one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log.addHandler(notices := _Notices(logging.WARNING))
    try:
        return app(arguments, "hama", standalone_mode=False) or 0
    except HamaError as error:
        return _fail(str(error), error.exit_status)
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except MemoryError as error:
        return _fail(f"out of memory: {error}", 1)
    except BrokenPipeError:  # as in `hama ls | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (KeyboardInterrupt, typer.Abort):
        return _fail("interrupted", 130)
    finally:
        log.removeHandler(notices)


def _fail(message: str, status: int) -> int:
    _say(message)
    return status


def _say(message: str) -> None:
    print(f"hama: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
