import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hama_ops.engines import serialization
from hama_ops.engines.fingerprint import digest
from tests.support import eventually

ATOMS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
KEYS = ATOMS | st.binary() | st.tuples(ATOMS, ATOMS)
VALUES = st.recursive(
    KEYS | st.sets(KEYS, max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_plain_values_come_back_with_their_types(value):
    assert repr(serialization.decode(serialization.encode(value))) == repr(value)


def test_the_stored_bytes_stay_as_documented():
    value = [(1,), {2}, 2**64, np.array([3], "<i2"), np.float32(0), 1j]
    stored = (
        "96 d5 01 9101 d5 02 9102 c7 14 04 b3" + b"0x10000000000000000".hex()
        + "c7 0b 06 93 a3 3c6932 9101 c4020300 c7 0c 07 93 a3 3c6634 90 c40400000000"
        + "c7 13 05 92 cb 0000000000000000 cb 3ff0000000000000"
    )  # fmt: skip
    assert repr(serialization.decode(np.frombuffer(bytes.fromhex(stored), np.uint8))) == repr(value)


@pytest.mark.parametrize(
    "value", [object(), Counter(), np.array([None]), [range(2)], {1: (bytearray(2),)}]
)
def test_what_needs_a_pickle_gives_no_state(value):
    assert serialization.to_arrays(value) is None


def test_a_large_array_lies_beside_the_bytes_as_a_copy():
    array = np.arange(20_000.0).reshape(2, -1).T
    block = serialization.to_arrays({"nested": (array,)})
    [again] = serialization.from_arrays(block)["nested"]
    np.testing.assert_array_equal(again, array, strict=True)
    assert block["value"].nbytes < 100
    assert not np.shares_memory(block["0"], array)
    assert not np.shares_memory(block["0"], again)


@given(VALUES, VALUES)
def test_only_equal_values_share_a_digest(value, other):
    state = {"value": value, "array": np.arange(6, dtype=np.float32).reshape(2, 3).T}
    assert digest(serialization.from_arrays(serialization.to_arrays(state))) == digest(state)
    assert (digest(value) == digest(other)) == (repr(value) == repr(other))


@dataclasses.dataclass
class Node:
    size: int = dataclasses.field(compare=False)
    others: list = dataclasses.field(default_factory=list)


def test_values_that_differ_out_of_sight_have_different_digests():
    assert digest(np.ma.array([1, 2], mask=[0, 1])) != digest(np.ma.array([1, 2], mask=[1, 0]))
    assert digest(np.zeros(1, "i4,f4")) != digest(np.zeros(1, "f4,i4"))
    assert digest(Node(1), []) != digest(Node(2), [])
    assert digest(eventually) != digest(eventually)
    assert digest(Node(1)) != digest(Node(1))  # a user's class: its methods may have changed
    assert digest({"b", 8, 0}) == digest({0, 8, "b"})
    one, two = Node(1), Node(2)
    assert digest([one, two, one], []) != digest([one, two, two], [])
    nodes = [Node(1) for _ in range(4)]
    for node in nodes:
        node.others += nodes
    assert digest(nodes) != digest(nodes)
