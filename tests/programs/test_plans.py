import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import hama_ops as hama

HOSTILE = '"]; </text><script>alert(1)</script> \\N &lt; \x1b[31m\n`x` %%{init}'


def test_a_loop_is_explained_without_running(ws):
    graph, seen = ws.graph([1, 2], [2, 3], partitions=3), []
    with hama.watching(seen.append):
        plan = hama.explain(lambda: hama.pagerank(graph))
    assert seen == []
    assert plan.engine == "bsp"
    assert (plan.stages[-1].name, plan.stages[-1].vertices, plan.stages[-1].loop) == (
        "pagerank",
        3,
        True,
    )
    assert json.loads(json.dumps(plan.summary()))["edges"] == [[0, 1, 3]]
    assert "peripheries=2" in plan.draw().dot


def test_mapreduce_is_explained_without_calling_map(three):
    plan = hama.explain(lambda: hama.mapreduce(range(8), lambda _: 1 / 0, workspace=three))
    assert plan.engine == "mapreduce"
    assert [(s.name, s.vertices) for s in plan.stages][-3:] == [
        ("map", 8),
        ("split-shuffle", 32),
        ("reduce", 4),
    ]


def test_a_users_stage_does_not_run_in_a_plan_whatever_its_name(three):
    dag = hama.stage(lambda: 1 / 0, "count")
    plan = hama.explain(lambda: dag.run(workspace=three))
    assert [stage.name for stage in plan.stages] == ["count"]


def test_a_lazy_matrix_is_drawn(ws, tmp_path):
    a = ws.matrix(np.ones((4, 4)), block_size=2)
    drawing = hama.draw(lambda: a @ a)
    assert "multiply" in drawing.mermaid
    for name, start in [("p.svg", "<svg"), ("p.DOT", "digraph"), ("p.mmd", "flowchart")]:
        drawing.write(tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)
    with pytest.raises(hama.InputError, match="ends in"):
        drawing.write(tmp_path / "p.png")
    with pytest.raises(hama.InputError, match="lambda"):
        hama.explain(3)


def test_every_edge_is_drawn():
    graph = (hama.stage(int) ^ 3) >> (hama.stage(max) ^ 2)
    drawing = hama.draw(graph, vertices=True)
    assert len(set(re.findall(r"n\d+ -> n\d+", drawing.dot))) == drawing.mermaid.count("-->") == 6
    assert graph._repr_svg_().count("<rect") == 5


def test_labels_stay_text():
    graph = hama.stage(print, HOSTILE)
    drawing = hama.draw(graph)
    root = ElementTree.fromstring(drawing.svg)
    assert {node.tag.split("}")[1] for node in root.iter()} == {"svg", "g", "rect", "text"}
    assert "<script>" in "".join(root.itertext())
    assert re.fullmatch(r'  n0\("([\w ,.-]|#\d+;|<br>)*"\)', drawing.mermaid.splitlines()[1])
    assert re.fullmatch(r'  n0 \[label="([^"\\]|\\["\\n])*"\];', drawing.dot.splitlines()[2])
    assert "\x1b" not in str(hama.explain(graph))
