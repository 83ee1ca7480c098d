import io
import json

import pytest

from hama_ops import cli as command


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("bfs e.txt --source 1 --max-depth 1 --max-depth 2", "--max-depth"),
        ("degrees e.txt -o a.csv --output=b.csv", "--output or -o"),
        ("degrees e.txt --directed --undirected", "--directed or --undirected"),
        ("gc --days 30 --days 0", "--days"),
    ],
)
def test_a_repeated_option_is_never_dropped(cli, line, option):
    status, _, error = cli(*line.split())
    assert (status, f"{option} is given 2 times" in error) == (2, True)


def test_a_repeated_switch_is_harmless(cli, tmp_path):
    assert json.loads(cli("ls", "--store", tmp_path, "--json", "--json")[1])["objects"] == []


def test_an_id_that_the_terminal_cannot_encode_is_spelled_out(monkeypatch, tmp_path):
    (tmp_path / "e.csv").write_text("source,target\n東,Zürich\n", "utf-8")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert command.run(["degrees", str(tmp_path / "e.csv")]) == 0
    terminal.seek(0)
    assert {"\\u6771", "Zürich"} <= set(terminal.read().split())
