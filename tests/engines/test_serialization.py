from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hama_ops.engines import serialization
from hama_ops.programs.identity import digest_of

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


def test_a_digest_follows_code_globals_classes_and_closures():
    def digest(limit=1, body="x + LIMIT", method="1", bound=0):
        scope = {"LIMIT": limit, "__name__": "__main__"}
        exec(
            f"class C:\n def m(self): return {method}\n"
            f"def helper(x): return {body}\n"
            "def make(n): return lambda: helper(C().m()) + n\n",
            scope,
        )
        return digest_of(scope["make"](bound))

    assert digest() == digest()
    edits = [{}, {"limit": 2}, {"limit": 1.0}, {"body": "x - LIMIT"}, {"method": "2"}, {"bound": 1}]
    assert len({digest(**edit) for edit in edits}) == len(edits)
