import bz2
import gzip
import lzma
import os
import pickle
import subprocess
import sys
import zipfile

import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hama_ops.errors import InputError, without_secrets
from hama_ops.formats import open_graph, write_table
from tests.formats.reading import edges, matrix, refused

PAIRS = [(k, k * k) for k in range(60)]
TEXT = "".join(f"{a} {b}\n" for a, b in PAIRS).encode()
PACKERS = [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", True)]


@pytest.mark.parametrize("pack", PACKERS)
def test_compression_is_known_by_content(file, small_pieces, pack):
    assert edges(file(pack(TEXT))) == PAIRS
    assert edges(file(pack(TEXT[:99]) + pack(TEXT[99:]))) == PAIRS
    refused(edges, file(pack(TEXT)[:-9]), "cannot read")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: data.replace(b"\n", b"\r")])
def test_a_bad_row_in_a_late_piece_names_its_line(file, small_pieces, pack):
    path = file(pack(b"# note\n\n" + TEXT + b"7\n" + TEXT))
    refused(edges, path, "line 63: ")
    pieces = [piece.loaded() for piece in open_graph(path).pieces()]
    path.unlink()
    with pytest.raises(InputError, match="line 63: "):
        [piece.read() for piece in pieces]


def test_quoted_line_breaks_are_not_cut(file, small_pieces):
    assert edges(file('1,2,"two\nlines\nor three"\n' * 30)) == [(1, 2)] * 30


@pytest.mark.parametrize("name", ["g.txt", "g.parquet"])
def test_a_piece_is_a_reference_until_it_is_loaded(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_table(name, pa.table({"src": range(20000), "dst": range(20000)}))
    (piece,) = open_graph(name).pieces()
    monkeypatch.chdir("/")
    loaded = piece.loaded()
    assert piece.visible()
    assert len(pickle.dumps(piece)) < 2000 < len(pickle.dumps(loaded))
    write_table(tmp_path / name, pa.table({"src": [1], "dst": [2]}))
    assert not piece.visible()
    with pytest.raises(InputError, match="changed"):
        piece.read()
    assert loaded.visible()
    assert pickle.loads(pickle.dumps(loaded)).read().sources.tolist() == list(range(20000))


def test_folders_and_globs_of_parts(file, tmp_path):
    file("src,dst\n", "out/part-0.csv")
    file("src,dst\n1,2\n", "out/part-1.csv")
    file(gzip.compress(b"SRC,DST\n2,3\n"), "out/part-2.csv.gz")
    file("3,4\n", "out/part-10.csv")
    file("", "out/part-11.csv")
    for name in ("_SUCCESS", ".part-1.csv.crc", "_temporary/part-3.csv"):
        file("not,an,edge", f"out/{name}")
    assert edges(tmp_path / "out") == edges(tmp_path / "out/*") == [(1, 2), (2, 3), (3, 4)]
    assert matrix(tmp_path / "out", layout="dense").tolist() == [[1, 2], [2, 3], [3, 4]]
    for header in ("dst,src", "user,item"):
        file(f"{header}\n5,6\n", "out/part-12.csv")
        with pytest.raises(InputError, match=r"part-12\.csv, line 1: the header differs"):
            edges(tmp_path / "out")


def test_parquet_parts_are_matched_by_column_name(tmp_path):
    pd.DataFrame({"src": [1], "dst": [2]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"dst": [4], "src": [3]}).to_parquet(tmp_path / "1.parquet")
    assert edges(tmp_path) == [(1, 2), (3, 4)]


def test_a_name_with_brackets_is_not_a_glob(file):
    assert edges(file(TEXT, "données [1].txt")) == PAIRS


def test_what_is_no_file(tmp_path):
    refused(edges, tmp_path / "absent.txt", "no such file")
    refused(edges, tmp_path / "*.txt", "no data file")
    refused(edges, tmp_path, "no data file")
    os.mkfifo(tmp_path / "pipe")
    refused(edges, tmp_path / "pipe", "is a pipe")


def test_urls(tmp_path, small_pieces):
    folder = f"memory://{tmp_path.name}"
    write_table(f"{folder}/a.csv.gz", pa.table({"src": [-1], "dst": [-2]}))
    fsspec.filesystem("memory").pipe(f"{folder}/b.csv", TEXT.replace(b" ", b","))
    assert edges(folder) == edges(f"{folder}/*.csv*") == [(-1, -2), *PAIRS]
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("graphs/g.txt", TEXT)
    assert edges(f"zip://graphs/*.txt::{tmp_path}/all.zip") == PAIRS
    assert edges(f"zip://::{tmp_path}/all.zip") == PAIRS


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("sftp://me:p@ss@host:22/a.csv", "sftp://host:22/a.csv"),
        ("https://me:pw@host/a.csv?mail=a@b.c&sig=SECRET", "https://b.c"),
        ("https://host:8080/@me/a.csv", "https://host:8080/@me/a.csv"),
        ("http://[::1]:8080/@me/a.csv", "http://[::1]:8080/@me/a.csv"),
        ("wasbs://container@account/a.csv", "wasbs://container@account/a.csv"),
        ("s3://bucket/part-?=x/a.csv", "s3://bucket/part-?=x/a.csv"),
        ("zip://a.csv::HTTPS://token@host/a.zip?sig=1", "zip://a.csv::HTTPS://host/a.zip"),
        ("s3://KEY:ab/cd+e@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://me:pa#s?s@host/a.csv?SECRET", "https://host/a.csv"),
        ("https://host/a.csv#access_token=SECRET", "https://host/a.csv"),
        ("https://host:8080?mail=a@b.c&sig=SECRET", "https://host:8080"),
        ("az://box/a.csv?sv=1&sig=SECRET", "az://box/a.csv"),
        (
            "zip://a.csv::s3://bucket/2024-0?/day=1/a@b.zip",
            "zip://a.csv::s3://bucket/2024-0?/day=1/a@b.zip",
        ),
        ("s3://KEY:12/cd@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://KEY:/cd@bucket/a.csv?comp&sig=SECRET", "s3://bucket/a.csv"),
        ("ftp://me:123#x@host/a.csv", "ftp://host/a.csv"),
        ("sftp://me::pw@host/a.csv", "sftp://host/a.csv"),
        ("https://me:2024?pw@host/a.csv", "https://host/a.csv"),
        ("dav://TOKEN@host/a.csv", "dav://host/a.csv"),
        ("s3://arn:aws:s3:eu:1:accesspoint/a@b.csv", "s3://arn:aws:s3:eu:1:accesspoint/a@b.csv"),
        ("sftp://me@host:22/a.csv", "sftp://me@host:22/a.csv"),
        ("abfs://container@account/a.csv", "abfs://container@account/a.csv"),
    ],
)
def test_a_url_loses_its_secrets_and_little_else(url, kept):
    assert without_secrets(url) == kept


@settings(max_examples=300)
@given(
    st.sampled_from(["s3", "sftp", "https", "zip://a.csv::smb"]),
    st.text("me1-._%@\\", max_size=6),
    st.text("pw1:/@?#&=+ ", max_size=12),
)
def test_no_part_of_a_password_is_kept(scheme, user, password):
    url = f"{scheme}://{user}:p{password}@host/a.csv?sig=SECRET"
    assert without_secrets(url) == f"{scheme}://host/a.csv"


def test_a_message_leaves_out_the_secrets_of_a_url():
    with pytest.raises(InputError, match=r"cannot read nowhere://host/g\.txt: ") as caught:
        open_graph("nowhere://me:secret@host/g.txt?token=secret")
    assert "secret" not in str(caught.value)


def test_small_files_load_no_heavy_library(file, tmp_path):
    script = (
        "import sys; from hama_ops.formats import *\n"
        "[p.read() for f in (open_graph, open_matrix) for p in f(sys.argv[1]).pieces()]\n"
        "write_matrix(sys.argv[2], (1,), float, False, 1, [__import__('numpy').ones((1, 1))])\n"
        "print(*{'pandas', 'numba', 'scipy', 'fsspec'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, file("a,b,1\nb,c,inf\n"), tmp_path / "out.csv"]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""


def test_a_bad_number_among_odd_lines_names_its_line(file, small_pieces):
    lines = ["1,2,3", "# note", ",,", '"a\nb",2,3', "1,2,3"] * 9
    for k in range(len(lines)):
        above = "\n".join(["src,dst,weight", *lines[:k], "1,2,x"])
        path = file("\n".join([above, *lines[k:]]))
        refused(edges, path, f"line {len(above.splitlines())}: 'x'")
