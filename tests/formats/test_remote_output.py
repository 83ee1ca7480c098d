"""A write to a URL gives the new file under that very name, or an error and the old one."""

import gzip

import pytest

from hama_ops.errors import InputError
from hama_ops.formats.output import replacing, require_writable
from hama_ops.storage.names import digest
from tests.formats.webhdfs import serving


def write(url, data):
    with replacing(url) as stream:
        stream.write(data)


def contents(s3, bucket):
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


@pytest.fixture
def hdfs():
    with serving() as server:
        yield server


@pytest.mark.parametrize("key", ["ranks.csv", "run[1]/ranks.csv", "a*b/ranks.csv"])
def test_an_s3_object_is_replaced_and_a_killed_writers_draft_goes(s3, bucket, key):
    killed = key.replace("ranks.csv", f".hama-{digest('ranks.csv')[:16]}-{'0' * 16}.tmp")
    s3.put_object(Bucket=bucket, Key=killed, Body=b"half")
    for data in (b"old", b"new"):
        write(f"s3://{bucket}/{key}", data)
        assert contents(s3, bucket) == {key: data}


def test_an_s3_folder_is_refused_even_if_it_has_just_appeared(s3, bucket, ws):
    url = f"s3://{bucket}/ranks.csv"
    require_writable(url)
    s3.put_object(Bucket=bucket, Key="ranks.csv/part-0", Body=b"old")
    for attempt in (require_writable, ws.matrix([1]).write, lambda url: write(url, b"new")):
        with pytest.raises(InputError, match="it is a folder"):
            attempt(url)
    assert contents(s3, bucket) == {"ranks.csv/part-0": b"old"}


def test_a_failed_write_leaves_the_s3_object(s3, bucket):
    write(f"s3://{bucket}/a.csv.gz", b"old")
    with pytest.raises(TypeError):
        write(f"s3://{bucket}/a.csv.gz", None)
    [(key, data)] = contents(s3, bucket).items()
    assert (key, gzip.decompress(data)) == ("a.csv.gz", b"old")


def test_a_webhdfs_file_is_replaced(hdfs):
    for data in (b"old", b"new"):
        write(f"{hdfs.url}/out/a.csv", data)
        assert hdfs.files == {"/out/a.csv": data}
    with pytest.raises(InputError, match="it is a folder"):
        write(f"{hdfs.url}/out", b"new")


@pytest.mark.parametrize("stuck", [b"old", b"new"])
def test_a_rename_that_webhdfs_refuses_is_an_error_and_loses_nothing(hdfs, stuck):
    hdfs.files["/out/a.csv"], hdfs.refuses = b"old", stuck.__eq__
    with pytest.raises(OSError, match="refused"):
        write(f"{hdfs.url}/out/a.csv", b"new")
    assert hdfs.files == {"/out/a.csv": b"old"}
