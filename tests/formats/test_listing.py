"""Which files a folder stands for, and what servers do to a read."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec.config
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from fsspec.implementations.http import HTTPFileSystem

from hama_ops.errors import InputError, Unavailable
from hama_ops.formats import sources
from hama_ops.formats.listing import resolve
from tests.formats.reading import edges, refused


def test_a_listing_is_sparks(file, tmp_path):
    for k, name in enumerate(["out/a/part-0", "out/b.csv/part-0", "elsewhere/part-0"]):
        file(f"{k},{k}\n", name)
    for name in ("_temporary/part-0", ".staging/part-0", "a/part-1._COPYING_"):
        file("9,9\n", f"out/{name}")
    (tmp_path / "out/linked").symlink_to(tmp_path / "elsewhere")
    for path in ("out", "out/*", "out/*/part-*", "out/**"):
        assert edges(tmp_path / path) == [(0, 0), (1, 1), (2, 2)]
    arrows = ds.dataset(tmp_path / "out", pa.schema([]), "csv").files
    found = [source.location for source in resolve(tmp_path / "out")]
    assert found == [name for name in arrows if not name.endswith("_COPYING_")]
    file("1,2\n", "days/_day=1/part-0")
    assert edges(tmp_path / "days") == [(1, 2)]
    (tmp_path / "out/a/part-2").symlink_to(tmp_path / "absent")
    with pytest.raises(InputError, match="part-2: no such file"):
        edges(tmp_path / "out")


@pytest.mark.parametrize(
    ("mark", "named"),
    [
        ("_delta_log/0.json", "Delta.*DeltaTable"),
        (".hoodie/hoodie.properties", "Hudi.*read_hudi"),
        ("metadata/v1.metadata.json", "Iceberg.*pyiceberg"),
    ],
)
def test_a_table_format_is_no_folder(file, tmp_path, mark, named):
    file("{}", f"lake/t/{mark}")
    part = file(pd.DataFrame({"src": [1], "dst": [2]}).to_parquet(), "lake/t/data/k=1/0.parquet")
    for path in ("lake", "lake/t", "lake/t/data", "lake/t/data/k=1", "lake/t/**/*.parquet"):
        refused(edges, tmp_path / path, named)
    assert edges(part) == [(1, 2)]


def test_s3_is_listed_afresh(s3, bucket):
    def put(key, body):
        s3.put_object(Bucket=bucket, Key=key, Body=body)

    put("g/src=1/0.parquet", pd.DataFrame({"dst": [2]}).to_parquet())
    put("g/_SUCCESS", b"")
    assert edges(f"s3://{bucket}/g") == edges(f"s3://{bucket}/g/*/*.parquet") == [(1, 2)]
    put("g/src=1/0.parquet", pd.DataFrame({"dst": [3, 4]}).to_parquet())
    put("g/src=5/0.parquet", pd.DataFrame({"dst": [6]}).to_parquet())
    for path in ("g/", "g/*/*.parquet"):
        assert edges(f"s3://{bucket}/{path}") == [(1, 3), (1, 4), (5, 6)]
    with pytest.raises(InputError, match="no such file"):
        edges(f"s3://{bucket}/absent.csv")
    put("g/_delta_log/0.json", b"{}")
    with pytest.raises(InputError, match="Delta"):
        edges(f"s3://{bucket}/g")


class Handler(BaseHTTPRequestHandler):
    """Answers with the status that the path ends in, or with edges."""

    def do_GET(self):
        last = self.path.rpartition("/")[2]
        self.send_response(int(last) if last.isdecimal() else 503 if "busy" in self.path else 200)
        self.send_header("Content-Length", "32" if self.command == "GET" else "0")
        self.end_headers()
        for _ in range(2 if last == "cut" else 8 * (self.command == "GET")):
            self.wfile.write(b"1,2\n")
            time.sleep(0.2 * (last == "slow"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def closed():
    """The URL of a port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_only_a_passing_failure_is_unavailable(server, closed):
    for url in (
        f"{server}/503",
        f"{server}/429",
        f"{server}/cut",
        f"zip://g::{server}/503",
        closed,
    ):
        with pytest.raises(Unavailable, match="cannot read"):
            edges(url)
    for url in (f"{server}/404", f"{server}/403"):
        with pytest.raises(InputError, match="cannot read"):
            edges(url)


def test_s3_that_does_not_answer_is_unavailable(server, closed, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    for endpoint in (server, closed):
        settings = {"endpoint_url": endpoint, "config_kwargs": {"retries": {"max_attempts": 0}}}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        for path in ("g.csv", "g/*.csv"):
            with pytest.raises(Unavailable):
                edges(f"s3://busy/{path}")


def test_a_download_lasts_while_bytes_arrive(server, monkeypatch):
    monkeypatch.setattr(sources, "SILENT_SECONDS", 1.2)
    HTTPFileSystem.clear_instance_cache()
    assert edges(f"{server}/slow") == [(1, 2)] * 8
    assert sources.file_system(server)[0]._session.timeout.total is None
    HTTPFileSystem.clear_instance_cache()


def test_proxy_variables_count(server, closed, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server)
    assert edges(f"{closed}/g.csv") == [(1, 2)] * 8
