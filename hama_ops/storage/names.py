"""Users' names: which are allowed, and how they stay out of paths and lock keys."""

from __future__ import annotations

import hashlib
import re
import unicodedata

from hama_ops.errors import InputError

SCHEME = "hama://"
LONGEST = 200
INTERNAL = "\x1f"  # starts the names of our own records; no user's name can hold it


def parse_name(text: str) -> tuple[str, int | None]:
    """Split `[hama://]NAME[@N]` into the name and the version number, if there is one."""
    # Keyboards and file systems spell an accent in two ways that look the same.
    name = unicodedata.normalize("NFC", text.removeprefix(SCHEME))
    number = None
    if numbered := re.fullmatch(r"(.*)@([0-9]{1,18})", name):
        name, number = numbered[1], int(numbered[2])
    if fault := _fault(name):
        raise InputError(f"{text[: LONGEST + 20]!r} cannot be a stored name: {fault}")
    return name, number


def plain_name(text: str) -> str:
    """The name in `text`, where a version number makes no sense."""
    name, number = parse_name(text)
    if number is not None:
        raise InputError(f"{text!r} names one version, and versions never change; use {name!r}")
    return name


def digest(text: str) -> str:
    """A stand-in for any text that is safe in a path, even where letter case is ignored."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _fault(name: str) -> str | None:
    if not name:
        return "it is empty"
    if len(name) > LONGEST:
        return f"it is longer than {LONGEST} characters"
    if name != name.strip():
        return "it starts or ends with a space"
    if not name.isprintable():
        return "it holds a control or invisible character"
    if name.startswith(SCHEME):
        return f"it has {SCHEME} twice"
    if re.search(r"@[0-9]*$", name):
        return "@ at the end is kept for one version number, as in NAME@3"
    return None
