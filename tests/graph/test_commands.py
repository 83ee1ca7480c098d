"""A command for each algorithm, on a triangle with a tail."""

import json
from contextlib import nullcontext

import pytest

import hama_ops as hama


@pytest.fixture
def run(cli, ws, tmp_path, monkeypatch):
    """Runs a command in the tests' workspace. Gives its summary and the lines that it wrote."""
    monkeypatch.setattr(hama, "connect", lambda **_: nullcontext(ws), raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.csv").write_text("src,dst,weight\n1,2,5\n2,3,1\n3,1,1\n3,4,3\n")
    (tmp_path / "keep.txt").write_text("3\n4\n")

    def command(line, output="out.csv"):
        status, printed, errors = cli(*line.split(), "-o", output, "--json")
        assert status == 0, errors
        lines = (tmp_path / output).read_text().split() if output.endswith(".csv") else []
        return json.loads(printed), lines

    return command


@pytest.mark.parametrize(
    ("line", "figures", "written"),
    [
        ("bfs g.csv --source 4", {"reached": 1}, "id,distance 1,inf 2,inf 3,inf 4,0.0"),
        (
            "sssp g.csv --source 1 --predecessors",
            {"farthest": 9},
            "id,distance,predecessor 1,0.0,1 2,5.0,1 3,6.0,2 4,9.0,3",
        ),
        (
            "bfs g.csv --source 1 --source 4 --max-depth 1",
            {"reached": 3},
            "id,distance 1,0.0 2,1.0 3,inf 4,0.0",
        ),
        (
            "sssp g.csv --source 1 --source 7 --missing-ok --max-depth 2",
            {"reached": 3},
            "id,distance 1,0.0 2,5.0 3,6.0 4,inf",
        ),
        ("degrees g.csv --weighted", {}, "id,degree 1,6.0 2,6.0 3,5.0 4,3.0"),
        ("components g.csv --strong", {"count": 2}, "id,component 1,1 2,1 3,1 4,4"),
        ("components g.csv", {"count": 1}, "id,component 1,1 2,1 3,1 4,1"),
        ("label-propagation g.csv --iterations 1", {}, "id,label 1,2 2,1 3,1 4,3"),
        ("communities g.csv --weighted", {"count": 2}, "id,community,size 1,1,2 2,1,2 3,3,2 4,3,2"),
        ("triangle-count g.csv", {"total": 1}, "id,triangles 1,1 2,1 3,1 4,0"),
        ("clustering-coefficient g.csv", {}, f"id,coefficient 1,0.5 2,0.5 3,{1 / 6} 4,0.0"),
        ("betweenness g.csv", {"exact": True}, "id,betweenness 1,1.0 2,2.0 3,3.0 4,0.0"),
        ("k-core g.csv", {"largest": 2}, "id,core 1,2 2,2 3,2 4,1"),
        ("degrees g.csv --direction out", {}, "id,degree 1,1 2,1 3,2 4,0"),
        ("pagerank g.csv --source 4", {"iterations": 1}, "id,rank 1,0.0 2,0.0 3,0.0 4,1.0"),
        (
            "pagerank g.csv --personalization keep.txt --damping 0",
            {},
            "id,rank 1,0.0 2,0.0 3,0.5 4,0.5",
        ),
        ("subgraph g.csv keep.txt", {"vertices": 2}, "source,target,weight 3,4,3.0"),
        (
            "subgraph g.csv --max-weight 3",
            {"vertices": 4},
            "source,target,weight 3,1,1.0 2,3,1.0 3,4,3.0",
        ),
        ("reverse g.csv", {"edges": 4}, "source,target,weight 2,1,5.0 3,2,1.0 1,3,1.0 4,3,3.0"),
        ("grid 1 2 --max-weight 1", {"directed": False}, "source,target,weight 1,0,1.0 0,1,1.0"),
    ],
)
def test_a_command(run, line, figures, written):
    summary, lines = run(line)
    assert summary.items() >= figures.items()
    assert lines == written.split()


def test_results_feed_later_commands(run):
    run("rmat 6 --seed 3", "hama://random")
    for output in ("ranks.csv", "hama://ranks"):
        assert run("pagerank hama://random", output)[0]["iterations"] > 5
        assert run(f"pagerank hama://random --start {output}")[0]["iterations"] == 1
    run("k-core g.csv", "hama://cores")
    run("subgraph g.csv keep.txt", "kept.e")
    assert run("degrees kept.e")[1] == ["id,degree", "3,1", "4,1"]
    assert run("subgraph g.csv hama://cores --at-least 2")[0]["edges"] == 3


@pytest.mark.parametrize("monday", ["monday.csv", "hama://nights/monday"])
def test_a_first_night_and_a_second(run, cli, tmp_path, monday):
    (tmp_path / "h.csv").write_text("src,dst\n0,2\n2,3\n")
    assert cli("components", "g.csv", "--start", monday)[0] == 2
    assert run(f"pagerank g.csv --start {monday} --missing-ok")[0]["iterations"] > 1
    run(f"components g.csv --start {monday} --missing-ok", monday)
    _, lines = run(f"components h.csv --start {monday} --missing-ok")
    assert lines == ["id,component", "0,1", "2,1", "3,1"]


def test_an_unknown_source_is_one_line(run, cli):
    status, _, errors = cli("bfs", "g.csv", "--source", "01")
    assert status == 2
    assert "the source '01' is not a vertex of the graph" in errors
    assert errors.count("\n") == 1


def test_a_reversal_is_explained(run):
    plan, _ = run("reverse g.csv --explain", "hama://never")
    assert len(plan["stages"]) > 1
