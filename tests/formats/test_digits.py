"""The quick split of whole numbers gives what Python's own does, or nothing."""

import re

from hypothesis import given
from hypothesis import strategies as st

from hama_ops.formats.digits import whole_numbers

NUMBER = st.integers(0, 18).flatmap(lambda digits: st.integers(0, 10**digits - 1))
FIELD = "(?:0|[1-9][0-9]{0,17})"


@given(st.integers(1, 4), st.data(), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_rows_of_whole_numbers_are_read(width, data, ending, ended):
    rows = data.draw(st.lists(st.lists(NUMBER, min_size=width, max_size=width), min_size=5))
    text = ending.join(",".join(map(str, row)) for row in rows) + ending * ended
    assert whole_numbers(text.encode(), width, b",").T.tolist() == rows


@given(st.lists(st.tuples(NUMBER, NUMBER), min_size=3), st.data())
def test_any_other_text_is_left_to_the_general_split(rows, data):
    text = "".join(f"{a} {b}\n" for a, b in rows).encode()
    at = data.draw(st.integers(0, len(text)))
    odd = st.sampled_from([bytes([byte]) for byte in b"0 \t\r\n-+./:\0\xb0\xff"]) | st.binary()
    text = text[:at] + data.draw(odd) + text[at + data.draw(st.integers(0, 2)) :]
    found = whole_numbers(text, 2, b" \t")
    if re.fullmatch(rf"(?:{FIELD}[ \t]{FIELD}\r?(?:\n|\Z))+".encode(), text):
        assert found.T.ravel().tolist() == list(map(int, text.split()))
    else:
        assert found is None
