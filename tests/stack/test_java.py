import pytest

from hama_ops.errors import InputError, Unavailable
from hama_ops.stack import java


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script on a PATH that is otherwise empty."""
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(java, "user_cache_path", lambda name: tmp_path / "cache")

    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return program


def test_no_java_and_no_maven_are_named(program):
    with pytest.raises(InputError, match="install Java 17"):
        java.java()
    with pytest.raises(InputError, match="needs Maven"):
        java.jars()


@pytest.mark.parametrize(("said", "version"), [("1.8.0_392", 8), ("25", 25)])
def test_a_java_that_cannot_run_hbase_is_named(program, said, version):
    program("java", f"echo 'openjdk version \"{said}\"' >&2")
    with pytest.raises(InputError, match=rf"\(Java {version}\); install Java 17"):
        java.java()


def test_a_failed_fetch_is_not_taken_for_a_cache(program):
    program("mvn", "echo half > jars/a.jar; exit 1")
    with pytest.raises(Unavailable, match=r"Maven could not fetch.*\.log"):
        java.jars()
    program("mvn", "echo whole > jars/b.jar")
    assert [jar.name for jar in java.jars().iterdir()] == ["b.jar"]


def test_every_socket_of_the_servers_is_on_loopback(hbase, zookeeper):
    for process in [*hbase.processes.values(), *zookeeper.processes.values()]:
        sockets = process.find().net_connections()
        assert any(each.status == "LISTEN" for each in sockets)
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
