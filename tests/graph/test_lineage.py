import hama_ops as hama


def test_the_values_that_choose_a_subgraph_are_among_its_inputs(ws):
    def even(vertex, messages):
        vertex.value = vertex.id % 2 == 0
        vertex.vote_to_halt()

    graph = ws.graph([1, 2], [2, 4])
    uri = hama.pregel(graph, even, value=False, compiled=False).save("lineage/even").uri
    part = graph.subgraph(ws.load(uri))
    assert (part.ids().to_pylist(), part.lineage.inputs) == ([2, 4], [uri])


def test_a_start_and_a_personalization_are_among_the_inputs_of_ranks(ws):
    graph = ws.graph([1, 2], [2, 4])
    uris = [hama.degrees(graph).save(f"lineage/{name}").uri for name in ("jumps", "start")]
    ranks = hama.pagerank(graph, personalization=ws.load(uris[0]), start=ws.load(uris[1]))
    assert ranks.lineage.inputs == uris
