"""A plugin for the tests of NetworkX. It notes which of our functions gave an answer."""

import os
from functools import wraps

import networkx as nx

from hama_ops.networkx import backend

FUNCTIONS = {name for name in vars(backend) if name in nx.utils.backends._registered_algorithms}
CALLS = 4  # of ours in one test; NetworkX answers the rest, or loops over nodes would take minutes
answered, calls = set(), []


def noting(name, function):
    @wraps(function)
    def call(*arguments, **named):
        calls.append(name)
        if calls.count(name) > CALLS:
            raise NotImplementedError
        result = function(*arguments, **named)
        answered.add(name)
        return result

    return call


def pytest_configure():
    for name in FUNCTIONS:
        setattr(backend, name, noting(name, getattr(backend, name)))
    nx.community.leiden_communities.backends.add("hama")  # or its tests are skipped


def pytest_runtest_call():
    calls.clear()


def pytest_unconfigure():
    with open(os.environ["HAMA_ANSWERED"], "w") as file:
        print(*answered, file=file)
