"""Where a job's results may go: somewhere writable, and onto no other result and no input."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from hama_ops.errors import InputError, without_secrets
from hama_ops.jobs.definition import PICTURE, JobDefinition
from hama_ops.jobs.inputs import SCHEME


def check_target(job: JobDefinition, output: str | None) -> None:
    """Refuse an output that could not be written, before a cluster is started."""
    from hama_ops.formats import check_output, folders
    from hama_ops.formats.output import require_writable
    from hama_ops.storage.names import plain_name

    if output is not None and output.startswith(SCHEME):
        plain_name(output)
    elif output is not None and job.output in ("any", "table") and folders.is_folder(output):
        folders.check_table_output(output)
    elif output is not None and job.output == "any":
        require_writable(output)
    elif output is not None and job.output in ("matrix", "table"):
        check_output(output, job.output)


def check_outputs(
    job: JobDefinition, arguments: Mapping[str, Any], output: str | None = None
) -> list[str]:
    """Each output must be writable, and none may overwrite another. Returns the files."""
    from hama_ops.formats import plots
    from hama_ops.graph.exporting import files_of
    from hama_ops.storage.names import plain_name

    check_target(job, output)
    targets = [] if output is None else [output]
    for parameter in job.parameters:
        if parameter.writes and (target := arguments.get(parameter.name)) is not None:
            if parameter.writes == PICTURE:
                plots.check(target)
            else:
                check_target(job, target)
            targets.append(target)
    names = [SCHEME + plain_name(target) for target in targets if target.startswith(SCHEME)]
    files = [file for t in targets if not t.startswith(SCHEME) for file in files_of(t)]
    if len({*names, *map(_place, files)}) < len(names) + len(files):
        raise InputError("two results of the job would go to the same place: name another")
    return files


def protect_input(outputs: Sequence[str], given: str, files: Sequence[str]) -> None:
    """Refuse an output that is one of the `files` that `given` stands for, or would become one."""
    for output in outputs if files else ():
        place = _place(output)
        if any(_is_same(_place(file), place) for file in files) or _covers(given, place):
            raise InputError(
                f"the output {without_secrets(output)} would replace or join the job's own input "
                f"{without_secrets(given)}: name another"
            )


def _place(path: str) -> str:
    """One spelling of a file. Of a chain of URLs, the last says where the bytes lie."""
    from hama_ops.formats.output import local_path
    from hama_ops.formats.sources import file_system, is_url, reported

    if is_url(path):
        path = re.split(r"::(?![^\[]*\])", path)[-1]  # not within an IPv6 address
    if local := local_path(path.removeprefix("local://")):
        return local
    with reported(path):
        system, inside = file_system(path)
    host = urlsplit(without_secrets(path)).netloc.lower()
    return f"{type(system).__name__}://{host}{os.path.normpath('/' + inside.lstrip('/'))}"


def _is_same(first: str, second: str) -> bool:
    with suppress(OSError):  # a file system may ignore letter case
        return os.path.samefile(first, second)
    return first == second


def _covers(given: str, place: str) -> bool:
    """Whether the next reading of a folder or a glob would take in a file at `place`."""
    from fsspec.utils import glob_translate

    from hama_ops.formats.listing import HIDDEN

    where = _place(given)
    # As in a shell, ** is only special between slashes. fsspec would refuse any other.
    plain = [part if part == "**" else re.sub(r"\*+", "*", part) for part in where.split("/")]
    pattern = re.compile(glob_translate("/".join(plain)))
    parts = place.split("/")
    for count in range(len(parts), 1, -1):
        above, below = "/".join(parts[:count]), "/".join(parts[count:])
        if _is_same(above, where) or (pattern.match(above) and not os.path.exists(where)):
            return not HIDDEN.search(below)
    return False
