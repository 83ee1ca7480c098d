"""`hama info`, `gc` and `copy`, and completion."""

import json
import os
import subprocess
import sys

import pytest

from hama_ops.storage import Lineage
from tests.storage.support import load, save

META = {"rows": 2, "columns": 3, "type": "dense"}


@pytest.fixture(autouse=True)
def two_versions(local, monkeypatch):
    monkeypatch.setenv("HAMA_STORE", local.url)
    save(local, "a", 1, meta=META, lineage=Lineage("import", {}, ["a.mtx"]))
    save(local, "a", 2, meta=META, lineage=Lineage("multiply", {"method": "block"}, ["hama://a@1"]))


def test_info_shows_lineage_history_and_annotations(local, cli):
    eigenpairs = {"values": list(range(100)), "which": "\x1b[2J", "vectors": "hama://v@1"}
    local.annotate("a", "eigenpairs", eigenpairs)
    info = json.loads(cli("info", "a", "--json")[1])
    assert [(v["version"], v["operation"], v["inputs"]) for v in info["history"]] == [
        (1, "import", ["a.mtx"]),
        (2, "multiply", ["hama://a@1"]),
    ]
    assert info["annotations"] == {"eigenpairs": eigenpairs}
    lines = [" ".join(line.split()) for line in cli("info", "a")[1].splitlines()]
    assert {"method block", "values 0 1 2 3 4 5 6 7 ... (100 in all)", r"which \x1b[2J"} < {*lines}
    assert lines[-2].endswith("2 x 3 dense import a.mtx")
    assert json.loads(cli("info", "hama://a@1", "--json")[1])["lineage"]["operation"] == "import"


def test_gc_says_what_goes_and_what_stays(local, cli):
    assert "removed 0" in cli("gc")[1]
    assert "would remove  expired  hama://a@1" in cli("gc", "--days=0", "--dry-run")[1]
    with local.read("a@1"):
        assert "in use  expired  hama://a@1" in cli("gc", "--days=0")[1]
    assert json.loads(cli("gc", "--days=0", "--json")[1])["bytes"] == 8 * 201
    assert [version.number for version in local.history("a")] == [2]


def test_copy_to_hbase_and_back(local, hbase_place, cli):
    hbase, locks = hbase_place.store, hbase_place.locks
    assert cli("copy", "a")[0] == cli("copy", "a", "--to", hbase)[0] == 2
    assert cli("copy", "a@1", "--to", hbase, "--to-locks", locks)[0] == 0
    assert cli("copy", "a", "--from", hbase, "--locks", locks, "--as", "back")[0] == 0
    assert load(local, "back") == 1


def test_the_shell_completes_plain_names(local):
    for name in ("ab", "a $(b)", "b"):
        save(local, name, 1)
    asked = {"_HAMA_COMPLETE": "complete_bash", "COMP_WORDS": "hama info a", "COMP_CWORD": "2"}
    command = [sys.executable, "-m", "hama_ops"]
    assert subprocess.check_output(command, env={**os.environ, **asked}).split() == [b"a", b"ab"]
