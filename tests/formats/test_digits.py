"""The quick split of whole numbers gives what Python's own does, or nothing."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.formats.digits import whole_numbers

NUMBER = st.integers(0, 18).flatmap(lambda digits: st.integers(0, 10**digits - 1))
FIELD = "(?:0|[1-9][0-9]{0,17})"


def rows_of(columns):
    return list(map(list, zip(*(column.to_pylist() for column in columns), strict=True)))


@given(st.integers(1, 4), st.data(), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_rows_of_whole_numbers_are_read(width, data, ending, ended):
    rows = data.draw(st.lists(st.lists(NUMBER, min_size=width, max_size=width), min_size=5))
    text = ending.join(",".join(map(str, row)) for row in rows) + ending * ended
    assert rows_of(whole_numbers(text.encode(), width, b",")) == rows


@given(st.lists(st.tuples(NUMBER, st.floats(allow_nan=False, allow_infinity=False)), min_size=3))
def test_a_last_column_of_reals_stays_text(rows):
    text = "".join(f"{a},{b!r}\n" for a, b in rows).encode()
    assert rows_of(whole_numbers(text, 2, b",")) == [[a, repr(b)] for a, b in rows]


@pytest.mark.parametrize("last", ["{}", "{}.5", "0{}", "2020-{}"])
def test_a_large_file_gives_the_graph_that_a_small_one_would(ws, tmp_path, monkeypatch, last):
    (file := tmp_path / "e.csv").write_text(
        "source,target\n" + "".join(f"{k},{last.format(k % 7)}\n" for k in range(50))
    )
    expected = hama.degrees(ws.read_graph(file)).to_dict()
    monkeypatch.setattr("hama_ops.formats.tokens.COMPILED_BYTES", 0)
    assert hama.degrees(ws.read_graph(file)).to_dict() == expected


@given(st.lists(st.tuples(NUMBER, NUMBER), min_size=3), st.data())
def test_any_other_text_is_left_to_the_general_split(rows, data):
    text = "".join(f"{a} {b}\n" for a, b in rows).encode()
    at = data.draw(st.integers(0, len(text)))
    odd = st.sampled_from([bytes([byte]) for byte in b"0 \t\r\n-+./:\0\xb0\xff"]) | st.binary()
    text = text[:at] + data.draw(odd) + text[at + data.draw(st.integers(0, 2)) :]
    found = whole_numbers(text, 2, b" \t")
    if re.fullmatch(rf"(?:{FIELD}[ \t]{FIELD}\r?(?:\n|\Z))+".encode(), text):
        assert rows_of(found) == [list(map(int, line.split())) for line in text.splitlines()]
    elif re.fullmatch(rf"(?:{FIELD}[ \t][0-9.eE+-]+\r?(?:\n|\Z))+".encode(), text):
        assert rows_of(found) == [
            [int(a), b] for a, b in map(str.split, text.decode().splitlines())
        ]
    else:
        assert found is None
