"""What tests share besides fixtures."""

import os

import pytest


def missing(reason):
    """Data or a server is absent: a skip on a user's machine, a failure in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
