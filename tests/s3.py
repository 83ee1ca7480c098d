"""S3 for the tests: moto's server on loopback, and settings that lead nowhere else."""

import logging
import os
import socket
import uuid

import fsspec.config
import pytest


@pytest.fixture(scope="session", autouse=True)
def s3_port():
    """Reserves the mock's port, and points every S3 client at it.

    This comes before every test, since worker processes keep the environment that they start with.
    """
    with socket.socket() as reserved, pytest.MonkeyPatch.context() as patch:
        reserved.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_S3")):
                patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": endpoint,  # of every service
            "FSSPEC_S3_ENDPOINT_URL": endpoint,  # overrides the user's own fsspec files
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
        }
        for name in ("no_proxy", "NO_PROXY"):
            settings[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1"]))
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})  # read at import
        yield reserved


@pytest.fixture(scope="session")
def s3(s3_port):
    """Starts the mock. Gives a boto3 client, which shares no cache with the product's s3fs."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it prints each request
    host, port = s3_port.getsockname()
    s3_port.close()
    server = ThreadedMotoServer(host, port, verbose=False)
    server.start()
    yield boto3.client("s3")
    server.stop()


@pytest.fixture
def bucket(s3):
    """The name of a new, empty bucket."""
    name = f"test-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    return name
