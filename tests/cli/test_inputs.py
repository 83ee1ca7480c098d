"""Every input of a job is in its result's lineage, and none can be its output."""

import json
import os
from pathlib import Path

import pytest

EDGES = "source,target\n1,2\n2,3\n3,1\n"


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HAMA_STORE", str(tmp_path / "store"))
    Path("days/old").mkdir(parents=True)
    Path("links").mkdir()
    for name in ("e.csv", "days/1.csv"):
        Path(name).write_text(EDGES)
    Path("alias.csv").symlink_to("e.csv")
    Path("links/1.csv").symlink_to("../e.csv")
    Path("week").symlink_to("days")
    for name in ("ids.csv", "start.csv", "g.v"):
        Path(name).write_text("id,amount\n1,2\n2,1\n")
    Path("a.csv").write_text("2,1\n1,3\n")
    Path("own.py").write_text("def read(ws):\n    return ws.read_matrix('a.csv')\n")


@pytest.mark.parametrize(
    "line",
    [
        "pagerank e.csv -o e.csv",
        "pagerank alias.csv -o days/../e.csv",
        "pagerank ~/e.csv -o file://{here}/alias.csv",
        "pagerank links -o e.csv",
        "pagerank days -o days/1.csv",
        "pagerank days/ -o week/old/ranks.csv",
        "pagerank *.csv -o ranks.csv",
        "pagerank days/**.csv -o days/ranks.csv",
        "pagerank days/**/*.csv -o days/old/ranks.csv",
        "pagerank d* -o days/ranks.csv",
        "pagerank e.csv --start start.csv -o start.csv",
        "pagerank e.csv --personalization ids.csv -o ids.csv",
        "degrees e.csv --vertices ids.csv -o ids.csv",
        "subgraph e.csv g.v -o g.e",
        "kmeans a.csv -k 1 --centers a.csv",
        "run own.py:read -o a.csv",
    ],
)
def test_an_input_cannot_be_an_output(cli, line):
    before = {path: path.read_bytes() for path in Path().rglob("*.[cv]*")}
    status, _, error = cli(*line.format(here=os.getcwd()).split())
    assert (status, "the job's own input" in error) == (2, True), error
    assert {path: path.read_bytes() for path in Path().rglob("*.[cv]*")} == before


@pytest.mark.parametrize(
    ("source", "output"),
    [("days", "days.csv"), ("days", "days/_degrees.csv"), ("days/*.csv", "days/degrees.tsv")],
)
def test_an_output_that_is_never_read_may_lie_near(cli, source, output):
    assert [cli("degrees", source, "-o", output)[0] for _ in range(2)] == [0, 0]


def test_a_remote_input_cannot_be_an_output(cli, s3, bucket):
    s3.put_object(Bucket=bucket, Key="in/e.csv", Body=EDGES.encode())
    for source, output in [("in/e.csv", "in/e.csv"), ("in/", "in/new.csv"), ("*/*", "in/new.csv")]:
        error = cli("degrees", f"s3://{bucket}/{source}", "-o", f"s3a://{bucket}/{output}")[2]
        assert "the job's own input" in error
    assert cli("degrees", f"s3://{bucket}/in", "-o", f"s3://{bucket}/in.csv")[0] == 0


def test_every_input_is_in_the_lineage(cli):
    def lineage(line):
        assert cli(*line.split(), "-o", "hama://out")[0] == 0
        found = json.loads(cli("info", "out", "--json")[1])["lineage"]
        return [name.removeprefix(f"{os.getcwd()}/") for name in found["inputs"]], found

    inputs, found = lineage("pagerank e.csv --personalization ids.csv --start start.csv")
    assert inputs == ["e.csv", "ids.csv", "start.csv"]
    assert found["parameters"]["start"] == "start.csv"
    inputs, found = lineage("pagerank e.csv --start hama://out --source 1 --source 2")
    assert (inputs, found["parameters"]["source"]) == (["e.csv", "hama://out@1"], ["1", "2"])
    inputs, found = lineage("subgraph e.csv ids.csv --at-least 2")
    assert (inputs, found["parameters"]["at_least"]) == (["e.csv", "ids.csv"], 2)
