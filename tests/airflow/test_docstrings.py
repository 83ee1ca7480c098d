"""The provider's public names are documented, and their examples run."""

import inspect

from docs.site import public
from tests.manual.docstring_rules import lacks, run_example


def test_the_providers_docstrings(airflow, catalog):
    assert [line for thing in public.provider() for line in lacks(thing)] == []
    for thing in public.provider():
        members = public.members(thing).values() if inspect.isclass(thing) else ()
        for each in (thing, *map(public.function_of, members)):
            run_example(inspect.cleandoc(each.__doc__), {}, each.__qualname__)
