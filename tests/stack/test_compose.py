"""docker-compose.yml, as far as it can be checked without a Docker engine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hama_ops.stack.processes import Process, free_ports
from tests.servers import require_java
from tests.support import missing

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and succeeds([*compose, "version"]):
            command = [*compose, "--profile", "command", "config", "--format", "json"]
            return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    return missing("Docker Compose is not installed")


def succeeds(command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


def test_ports_are_on_loopback_and_no_password_is_set(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 4
    for service in services.values():
        for name in service.get("environment", {}):
            if any(word in name for word in ("PASSWORD", "SECRET", "KEY", "ALCHEMY_CONN")):
                assert name.endswith(("_FILE", "_CMD"))
        if "build" in service:
            dockerfile = (ROOT / service["build"]["dockerfile"]).read_text()
            assert f" AS {service['build']['target']}\n" in dockerfile


def test_secrets_are_random_private_and_made_once(tmp_path):
    def make():
        subprocess.run([ROOT / "deploy/make-secrets.sh", tmp_path], check=True)
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    secrets = make()
    assert make() == secrets
    assert len(set(secrets.values())) == 5
    assert f":{secrets['database']}@" in secrets["connection"]
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


@pytest.mark.parametrize("name", ["zookeeper", "scheduler"])
def test_a_command_runs_here_and_passes_its_health_check(services, name, tmp_path):
    require_java()
    port, dashboard = free_ports(2)
    env = {**os.environ, "HAMA_CREDENTIALS": str(tmp_path / "credentials")}

    def here(words, *more):
        line = " ".join(words).removeprefix("CMD-SHELL ").replace("0.0.0.0", "127.0.0.1")
        return [sys.executable, *line.replace(":8786", f":{port}").split()[1:], *more]

    options = [f"--port={port}"]
    check = here(services[name]["healthcheck"]["test"], *options * (name == "zookeeper"))
    if name == "scheduler":
        assert succeeds(here(services["credentials"]["command"]), env=env)
        options.append(f"--dashboard-port={dashboard}")
    command = here(services[name]["command"], *options)
    process = Process.start(name, command, tmp_path / "container.log", env=env)
    try:
        process.wait_until(lambda: succeeds(check, env=env), 120)
    finally:
        process.stop()
    assert not succeeds(check, env=env)
