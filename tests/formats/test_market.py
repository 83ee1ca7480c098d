import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from hama_ops.formats import open_matrix, spans
from tests.formats.reading import matrix, refused

INVALID = {
    "bad_banner": "line 1: expected a banner",
    "bad_field": "banner's field",
    "bad_format": "banner's format",
    "bad_object": "banner's object",
    "bad_symmetry": "banner's symmetry",
    "bad_value": "line 3: 'not_a_double' in column 3 is not a number",
    "dimensions_out_of_range": "line 3: expected the size",
    "indices_out_of_range": "line [56]: .* is not a (row|column) from 1 to 7",
    "too_long": "is too long",
    "truncated_header_1": "cut off before",
    "truncated_header_2": "four words",
    "truncated_line_": "line 5: expected 3 fields",
    "truncated_lines": "is cut off",
    "mangled10": "is cut off",
    "mangled11": "line 5: 'zero'",
    "mangled15": "line 5: expected 1 field and found 2",
    "mangled8": "line 4: expected the size",
    "mangled_format": "array and pattern",
}


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n" + body.replace(" / ", "\n") + "\n"


def by_scipy(path):
    found = scipy.io.mmread(path)
    return found.toarray() if sp.issparse(found) else found


@pytest.mark.parametrize("folder", ["mtx", "systems"])
def test_public_files_equal_scipy_in_one_piece_and_in_many(data, folder, monkeypatch):
    paths = sorted((data / folder).glob("*.mtx*"))
    assert len(paths) > 10
    for path in paths:
        # SciPy misreads Fortran's D exponents; the same matrix is there with E.
        expected = by_scipy(path.with_name(path.name.replace("fortran_D", "fortran_E")))
        for size in (1 << 25, path.stat().st_size // 20):
            monkeypatch.setattr(spans, "PIECE_BYTES", size)
            found = matrix(path)
            assert found.dtype == expected.dtype
            assert np.array_equal(found, expected), path.name


def test_invalid_files_are_refused_with_their_cause(data):
    paths = sorted((data / "mtx-invalid").glob("*.mtx"))
    assert len(paths) == 24
    for path in paths:
        (cause,) = (cause for part, cause in INVALID.items() if part in path.name)
        refused(matrix, path, cause)


def test_borderline_files_are_read_right_or_refused(data):
    folder = data / "mtx-borderline"
    expected = {
        "fmm_permissive_banner_leading_spaces_eye3": np.eye(3),
        "fmm_permissive_banner_one_percent_eye3": np.eye(3),
        "fmm_permissive_lines_indented": [[1]],
        "fmm_vector_array": [101, 202, 0, 404],
        "fmm_vector_coordinate": [101, 202, 0, 404],
        "lagraph_mangled14": by_scipy(folder / "lagraph_mangled14.mtx"),
        "lagraph_west0067_jumbled": by_scipy(data / "systems/west0067.mtx"),
        "fmm_overflow_value_gt_float64": "line 4: '1E310' .* too large for float64",
        "fmm_overflow_value_gt_int64": "line 6: .* does not fit int64",
        "lagraph_matrix_fp64": "line 7: '-inf' .* not an integer",
        "lagraph_matrix_uint64": "line 8: .* does not fit int64",
        "lagraph_west0067_noheader": "expected a banner",
    }
    for path in folder.glob("*.mtx"):
        if isinstance(expected[path.stem], str):
            refused(matrix, path, expected[path.stem])
        else:
            assert np.array_equal(matrix(path), expected[path.stem]), path.name


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("real", "1.5D+03", 1500),
        ("real", "+.5d-1", 0.05),
        ("real", "-Infinity", -np.inf),
        ("integer", "3000000000", 3000000000),
        ("integer", "9007199254740993", 9007199254740993),
        ("integer", "9007199254740993.0", 9007199254740993),
        ("integer", "9.007199254740993e15", 9007199254740993),
        ("integer", "+007", 7),
        ("unsigned-integer", "18446744073709551615", 2**64 - 1),
        ("complex", "1 -2D0", 1 - 2j),
    ],
)
def test_numbers_are_read_exactly(file, field, written, value):
    path = file(market(f"coordinate {field} general", f"1 1 1 / 1 1 {written}"), "a.mtx")
    assert matrix(path).item() == value


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("coordinate real general", "2 2 2 / 1 1 1 / 2 2 1,5", "line 4: '1,5' .* not a number"),
        ("coordinate integer general", "2 2 1 / % note /  / 1 1 2.7", "line 5: '2.7' .* integer"),
        ("coordinate integer general", "1 1 1 / 1 1 0x10", "line 3: '0x10'"),
        ("coordinate integer general", "1 1 1 / 1 1 1e-99999999", "line 3: .* not an integer"),
        ("coordinate real general", "1 1 1 / 1 1 nan(1)", "line 3: .* not a number"),
        ("coordinate real general", "2 2 1 / 1.5 1 1", "line 3: '1.5' .* not an integer"),
        ("coordinate real symmetric", "2 2 2 / 2 1 5 / 1 2 5", "line 4: .* one triangle"),
        ("coordinate real symmetric", "2 3 0", "must be square"),
        ("coordinate real skew-symmetric", "2 2 1 / 1 1 5", "line 3: .* diagonal"),
        ("array integer skew-symmetric", "2 2 / -9223372036854775808", "no opposite"),
        ("array real general", "2 2 / 1 / 2 / 3", "is cut off"),
        ("array real general", "1 2 / 1 / 2 / 3", "is too long"),
    ],
)
def test_bad_entries_name_their_line(file, kind, body, cause):
    refused(matrix, file(market(kind, body), "a.mtx"), cause)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("coordinate", "99999999999999 99999999999999 1"),
        ("coordinate", "5 5 99999999999999"),
        ("array", "1000000 1000000"),
    ],
)
def test_absurd_sizes_are_refused_on_opening(file, kind, size):
    path = file(market(f"{kind} real general", f"{size} / 1 1 1"), "a.mtx")
    refused(open_matrix, path, "line 2: .*(past the limit|too many)")


def test_a_symmetric_file_may_list_the_upper_triangle(file):
    path = file(market("coordinate real symmetric", "2 2 2 / 1 1 1 / 1 2 5"), "no-ending")
    assert matrix(path).tolist() == [[1, 5], [5, 0]]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_arrays_are_placed_across_pieces(tmp_path, small_pieces, symmetry):
    a = np.random.default_rng(0).integers(-9, 9, (9, 9, 2)) @ [1, 1j]
    a = {"general": a[:7], "symmetric": a + a.T, "hermitian": a + a.conj().T}.get(symmetry, a - a.T)
    scipy.io.mmwrite(tmp_path / "a.mtx", a, symmetry=symmetry)
    assert np.array_equal(matrix(tmp_path / "a.mtx"), a)
