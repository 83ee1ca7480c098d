"""What a public name's docstring and signature must have, and how its example is run."""

import dataclasses
import doctest
import inspect
import re

import griffe
import pytest

from docs.site import public

Kind = griffe.DocstringSectionKind
# `dict[str, Any]` and `Callable[..., Any]` still tell an editor what a thing is.
VAGUE = re.compile(r"^(?:[^\[]*\| *)?(?:typing\.)?Any\b|\| *Any$")


def run_example(text, names, path, line=0):
    names = {"__name__": "example", **names}
    example = doctest.DocTestParser().get_doctest(text, names, "an example", str(path), line)
    flags, report = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, []
    if (
        doctest.DocTestRunner(verbose=False, optionflags=flags)
        .run(example, out=report.append)
        .failed
    ):
        pytest.fail("".join(report), pytrace=False)


def lacks(thing):
    """A line for each thing that a function, or a class or one of its members, lacks."""
    name = thing.__name__
    if not inspect.isclass(thing):
        return _of_function(name, thing)
    text = inspect.cleandoc(vars(thing).get("__doc__") or "")
    sections = _sections(text)
    found = [] if Kind.examples in sections else [f"{name}: an example"]
    told = _names(sections, Kind.parameters, Kind.other_parameters, Kind.attributes)
    if Kind.parameters in sections:  # users build it themselves
        found += _of_parameters(name, thing.__init__, told)
    elif not told and _fields(thing):
        found.append(f"{name}: its attributes")
    for member, value in public.members(thing).items():
        function = public.function_of(value)
        found += _of_function(
            f"{name}.{member}", function, is_property=not callable(getattr(thing, member))
        )
    return found


def _fields(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in fields] or getattr(cls, "_fields", [])


def _of_function(name, function, is_property=False):
    sections = _sections(inspect.cleandoc(function.__doc__ or ""))
    returns = inspect.signature(function).return_annotation
    found = [] if Kind.text in sections else [f"{name}: a docstring"]
    if not _is_real(returns):
        found.append(f"{name}: a return type")
    if is_property:
        return found
    if Kind.examples not in sections:
        found.append(f"{name}: an example")
    if returns not in (None, "None") and not sections.keys() & {Kind.returns, Kind.yields}:
        found.append(f"{name}: Returns")
    told = _names(sections, Kind.parameters, Kind.other_parameters)
    return found + _of_parameters(name, function, told)


def _of_parameters(name, function, told):
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        if parameter.name not in told:
            found.append(f"{name}: a description of {parameter.name}")
        # Keywords that are passed on have many types.
        if parameter.kind != parameter.VAR_KEYWORD and not _is_real(parameter.annotation):
            found.append(f"{name}: a type for {parameter.name}")
    return found


def _is_real(annotation):
    return annotation is not inspect.Parameter.empty and not VAGUE.search(str(annotation))


def _sections(text):
    parsed = griffe.Docstring(text).parse("numpy", warnings=False) if text else []
    return {section.kind: section.value for section in parsed}


def _names(sections, *kinds):
    items = [item for kind in kinds for item in sections.get(kind, [])]
    return {name.strip(" *") for item in items for name in item.name.split(",")}
