import hama_ops as hama


def test_the_values_that_choose_a_subgraph_are_among_its_inputs(ws):
    def even(vertex, messages):
        vertex.value = vertex.id % 2 == 0
        vertex.vote_to_halt()

    graph = ws.graph([1, 2], [2, 4])
    uri = hama.pregel(graph, even, value=False, compiled=False).save("lineage/even").uri
    part = graph.subgraph(ws.load(uri))
    assert (part.ids().to_pylist(), part.lineage.inputs) == ([2, 4], [uri])
