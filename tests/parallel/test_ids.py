"""Hashing, sorting and finding ids, against Python's own dictionaries and `sorted`."""

from bisect import bisect_right

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hama_ops.formats.arrays import strings
from hama_ops.parallel import ids as columns
from hama_ops.parallel.ids import bisect, factorize, search

# Long shared prefixes, NULs that look like padding, and characters of several bytes.
WORDS = st.lists(
    st.lists(st.sampled_from(["a", "\0", "é", "è", "prefix.."]), max_size=5).map("".join)
)


@pytest.fixture(autouse=True, params=[1, 10**6], ids=["compiled", "by libraries"])
def few_items(request, monkeypatch):
    monkeypatch.setattr(columns, "FEW_ITEMS", request.param)


def assert_ranked(column, items):
    distinct, positions = factorize(column)
    assert distinct.tolist() == sorted(set(items))
    assert [distinct.tolist()[position] for position in positions] == items


@given(
    st.lists(st.integers(0, 500)),
    st.sampled_from([-(2**63), -70, 2**63]),
    st.sampled_from([1, 2**53]),
)
def test_integers_are_ranked(offsets, least, step):
    items = [least + step * offset for offset in offsets]
    assert_ranked(column := np.array(items, np.int64 if least < 0 else np.uint64), items)
    table, wanted = (
        items[::2],
        [*items, *np.iinfo(column.dtype).max - np.arange(2, dtype=column.dtype)],
    )
    found = search(column[::2], np.array(wanted, column.dtype))
    assert found.tolist() == [table.index(item) if item in table else -1 for item in wanted]


@settings(max_examples=200)
@given(WORDS, WORDS)
def test_strings_are_ranked_found_and_placed(items, others):
    column, splitters = strings(["cut off", *items])[1:], sorted(others)
    assert_ranked(column, items)
    found = [others.index(item) if item in others else -1 for item in items]
    assert search(strings(others), column).tolist() == found
    placed = [bisect_right(splitters, item) for item in items]
    assert bisect(strings(splitters), column).tolist() == placed


@pytest.mark.parametrize("items", [["b", "a", "b", "c"], ["a", "a\0"]])
def test_strings_that_share_a_hash_stay_apart(monkeypatch, items):
    monkeypatch.setattr(columns, "hashes", lambda ids: np.zeros(len(ids), np.uint64))
    assert_ranked(strings(items), items)
