"""Files as users bring them, through the `hama` command."""

import bz2
import csv
import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp

from hama_ops.cli import app

MARKET = "%%MatrixMarket matrix coordinate real general\n"
EDGES = b"src,dst\na,b\nb,c\nx,y\n"
COMPONENTS = {"a": "a", "b": "a", "c": "a", "x": "x", "y": "x"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAMA_STORE", str(tmp_path / "store"))


def rows(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def components(cli, *arguments):
    status, _, error = cli("components", *arguments, "-o", "out.csv")
    assert status == 0, error
    return dict(rows("out.csv")[1:])


@pytest.mark.parametrize("path", ["parts", "parts/part-*"])
def test_a_folder_or_a_glob_of_compressed_parts(cli, path):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    Path("parts/part-1.csv.gz").write_bytes(gzip.compress(b"src,dst\na,b\n"))
    Path("parts/part-2.csv.bz2").write_bytes(bz2.compress(b"src,dst\nb,c\n"))
    Path("parts/part-3.csv.zst").write_bytes(pa.compress(b"x,y\n", "zstd", asbytes=True))
    assert components(cli, path) == COMPONENTS


def test_parts_that_no_one_integer_type_holds_are_refused(cli):
    Path("parts").mkdir()
    Path("parts/1.csv").write_text("row,column,value\n0,0,-9007199254740993\n")
    Path("parts/2.csv").write_text("row,column,value\n1,1,18446744073709551615\n")
    status, _, error = cli("import", "parts", "a")
    assert (status, "int64 and uint64" in error) == (2, True)


def test_a_url(cli, tmp_path):
    Path("edges.csv.gz").write_bytes(gzip.compress(EDGES))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            assert components(cli, f"{url}/edges.csv.gz") == COMPONENTS
            status, _, error = cli("components", f"{url}/absent.csv")
        finally:
            server.shutdown()
    assert status == 2
    assert f"cannot read {url}/absent.csv" in error


def test_a_file_that_only_the_driver_can_see(cli):
    import fsspec

    fsspec.filesystem("memory").pipe("/driver/edges.csv", EDGES)
    assert components(cli, "memory://driver/edges.csv", "--workers", 1) == COMPONENTS


def test_labels_reach_the_result_by_way_of_the_store(cli):
    Path("a.csv").write_text("row,column,value\ntop,x,2\ntop,größe,3\nlow,größe,1\n")
    Path("b.csv").write_text("name,amount\nlow,1\ntop,8\n")
    assert cli("import", "a.csv", "a")[0] == 0
    assert cli("solve", "hama://a", "b.csv", "-o", "hama://x")[0] == 0
    assert cli("export", "x", "x.csv")[0] == 0
    found = {label: float(value) for label, value in rows("x.csv")[1:]}
    assert found == pytest.approx({"x": 2.5, "größe": 1})


def test_a_large_sparse_matrix_costs_what_its_entries_do(cli):
    Path("a.mtx").write_text(MARKET + "2000000 2000000 2\n1 2000000 2\n2000000 7 3\n")
    status, _, error = cli("multiply", "a.mtx", "a.mtx", "-o", "square.npz")
    assert status == 0, error
    assert dict(sp.load_npz("square.npz").todok()) == {(0, 6): 6}


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("sparsity", "a.mtx", MARKET + "1000000000000 1000000000000 1\n1 1 1\n"),
        ("sparsity", "a.mtx", MARKET + "2000000000 2000000000 1\n1 1 1\n"),
        ("sparsity", "a.mtx", MARKET + "3 3 1000000000000\n1 1 1\n"),
        ("sparsity", "a.mtx", MARKET.replace("coordinate", "array") + "1000000 1000000\n1\n"),
        ("sparsity", "a.mtx", MARKET.replace(" matrix", " vector") + "2000000000 1\n1 1\n"),
        ("sparsity", "a.csv", "row,column,value\n0,0,1\n1999999999,1,1\n"),
        ("sparsity", "a.npz", None),
        ("pagerank", "a.npz", None),
        ("pagerank", "a.mtx", MARKET + "2000000000 2000000000 1\n1 2 1\n"),
        ("pagerank", "a.gr", "p sp 2000000000 1\na 1 2 1\n"),
    ],
)
def test_an_absurd_size_is_refused_by_the_reader(cli, command, name, content):
    if content:
        Path(name).write_text(content)
    else:
        sp.save_npz(name, sp.coo_array((np.ones(1), ([0], [1])), shape=(2 * 10**9,) * 2))
    status, _, error = cli(command, name)
    assert (status, error.count("\n")) == (2, 1)
    assert error.startswith(f"hama: {name}")
    assert "000,000,000" in error or "1999999999" in error


def test_a_message_names_the_flag_that_settles_it(cli):
    Path("edges.csv").write_text("1,2\nsrc,dst\n3,4\n")
    status, _, error = cli("components", "edges.csv")
    assert (status, "option to 2" in error, "--header-line N" in error) == (2, True, True)
    assert components(cli, "edges.csv", "--header-line", 2) == {"3": "3", "4": "3"}


@pytest.mark.parametrize("name", [c.name or c.callback.__name__ for c in app.registered_commands])
def test_help_has_an_example(cli, name):
    assert f"Example: hama {name}" in cli(name, "--help")[1]
