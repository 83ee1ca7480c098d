import csv
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.formats import open_graph
from tests.formats.reading import edges, read, refused, vertices

CLEAN = [("Zoë", "bob", 1.5), ("bob", "New York", -2), ("New York", "Zoë", 30)]
ROWS = "Zoë,bob,1.5\nbob,New York,-2\nNew York,Zoë,30\n"
TABLE = "source,target,weight\n" + ROWS
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in TABLE.splitlines())
VARIANTS = {
    "no header": ROWS,
    "byte-order mark": "\ufeff" + TABLE,
    "mark without a header": "\ufeff" + ROWS,
    "joined files": TABLE.replace("-2\n", "-2\nsource,target,weight\n"),
    "joined files with other names": "a,b,c\n" + ROWS.replace("-2\n", "-2\n\ufeffa, b, c\n"),
    "ends named in pairs": "km,To User,From User,weight\n"
    + "".join(f"1,{b},{a},{w}\n" for a, b, w in CLEAN),
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "no last line end": TABLE.strip(),
    "tabs": TABLE.replace(",", "\t"),
    "semicolons": TABLE.replace(",", ";"),
    "bars": TABLE.replace(",", "|"),
    "decimal comma": TABLE.replace(",", ";").replace(".", ","),
    "padding": TABLE.replace(",", " ,  "),
    "quotes": QUOTED,
    "quotes and padding": QUOTED.replace(",", ", "),
    "quotes and spaces": QUOTED.replace(",", "   "),
    "comments": "# it's \"new\n" + TABLE.replace("-2\n", "-2\n% more, and more, rows\n"),
    "empty rows": "\n" + TABLE.replace("-2\n", "-2\n\n  \n,,\n") + ",,\n",
    "separator at the end": TABLE.replace("\n", ",\n"),
    "title": "Flights of the year\nExported:,today\n\n" + TABLE,
    "sep line": "sep=;\n" + TABLE.replace(",", ";"),
    "letter case": "SRC,Dst,Weight\n" + ROWS,
    "other names": "who,whom,how much\n" + ROWS,
    "header in a comment": "#" + TABLE,
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in TABLE.splitlines()),
    "pandas index": pd.DataFrame(CLEAN, columns=["a", "b", "c"]).to_csv(),
    "pandas defaults": pd.DataFrame(CLEAN).to_csv(),
    "spellings": TABLE.replace("1.5", "+15E-1").replace("-2", "\N{MINUS SIGN}2."),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_result(file, small_pieces, name):
    assert edges(file(VARIANTS[name])) == CLEAN


@pytest.mark.parametrize(
    "content",
    [
        "1 2 0.5\n30 4 1\n",
        "  1   2  0.5 \r\n 30\t4    1\r\n",
        "1 2\t0.5 1700000000\n30 4\t1 1700000001\n",
        "1 2 0,5\n30 4 1,0\n",
        "My own edge list\n1 2 0.5\n30 4 1\n",
        '"from" "to" "w"\n"1" 1 2 0.5\n"2" 30 4 1\n',
    ],
)
def test_variants_of_numbers_between_blanks(file, content):
    assert edges(file(content, "g.txt")) == [(1, 2, 0.5), (30, 4, 1)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("src,dst,weight\n9007199254740992,9007199254740993,0.5", [(2**53, 2**53 + 1, 0.5)]),
        ("src,dst\n007,7\n7,07", [("007", "7"), ("7", "07")]),
        ("0,-5", [(0, -5)]),
        ("1,-0", [("1", "-0")]),
        ("1,0x1f", [("1", "0x1f")]),
        ("1,+1\n1.0,1e0", [("1", "+1"), ("1.0", "1e0")]),
        ("1,18446744073709551615", [(1, 2**64 - 1)]),
        ("-1,18446744073709551615", [("-1", "18446744073709551615")]),
        ("NA,null\nnull,None", [("NA", "null"), ("null", "None")]),
        ("a,b\nb,c\n1,2\n2,3", [("a", "b"), ("b", "c"), ("1", "2"), ("2", "3")]),
        ('" a",5" disk\n"x\ny"," a"\nb,"""q"""', [(" a", '5" disk'), ("x\ny", " a"), ("b", '"q"')]),
        ("user 12,user 13\nuser 13,user 1", [("user 12", "user 13"), ("user 13", "user 1")]),
        ("1,2,friend\n2,3,foe", [(1, 2), (2, 3)]),
        ("0 1 0\n1 2 inf", [(0, 1, 0), (1, 2, np.inf)]),
        ("source,target", []),
        ("from_user,to_user\nann,bob", [("ann", "bob")]),
        ("dstIP,srcIP\nann,bob", [("bob", "ann")]),
        ("who,whom\n1,2\nwho,whom\n3,4", [(1, 2), (3, 4)]),
        ("id,parent_id\n1,2", [(1, 2)]),
        ("user_id,friendId\nu1,u2", [("u1", "u2")]),
    ],
)
def test_ids_come_back_as_written(file, content, expected):
    assert edges(file(content)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n\n# note\n3\n4,5\n", "line 4: expected 2 fields and found 1"),
        ("1,2\n2,3\n3,4,5\n", "line 3: expected 2 fields and found 3"),
        ("a,b\nb,c,1\nc,d,2\n", "line 1: expected 3 fields"),
        ("1,2\n,3\n", "line 2: column 1 is empty"),
        ("1,2,1\n2,3,NaN\n", "line 2: 'NaN' in column 3 is not a weight"),
        ("a,b,n/a\nc,a,1\ne,f,2\n", "line 1: 'n/a' in column 3 is not a number"),
        ("1,2,abc\n2,3,1\n", "line 1: 'abc'"),
        ('a,b\n"c,d\ne,f\n', "line 2: a quote is not closed"),
        ('a,b\n"c"x,d\ne,f\n', "line 2: a quote is not closed, or text follows"),
        ("a;b;1,234\nb;c;2\n", "line 1: .* decimal option"),
        ("a;b;1.234\nb;c;2\n", "thousands mark"),
        ("a,b\n#rust,c\n", "line 2: .* comment option"),
        ("#rust,c\na,b\n", "line 1: .* comment option"),
        ("made by,me\nsrc,dst\na,b\n", "line 2: .* header option to 2"),
        ("a,b\nZoë,c\n".encode("cp1252"), "line 2: .* encoding option"),
        ("1,2\n".encode("utf-16-le"), "encoding option"),
        (TABLE.encode("utf-16"), "encoding option, for example to utf-16"),
        ("src,dst\na,b\nsrc,dst\nb,c\n", "line 3: this may be the header again"),
        ("id,user_id,friend_id\n1,10,20\n", "source option and the target option"),
        ("user_id,friend_id,valid_from,valid_to\n1,2,3,4\n", "source option and the target option"),
        ("valid_from,valid_to,user_id,friend_id\n1,2,3,4\n", "source option and the target option"),
        ("payment_id,payer_id,payee_id\n1,2,3\n", "source option and the target option"),
        ("a_id,b_id,from_org_id,to_org_id\n1,2,3,4\n", "source option and the target option"),
        ("id,parent_id,valid_from,valid_to\n1,2,3,4\n", "source option and the target option"),
        ("day,user_id,friend_id\nMon,10,20\n", "source option and the target option"),
        ("a\nb\n", "separator option"),
        ("1,2,3\n1,2,\x1b[31m\n", r"line 2: '\\x1b"),
        ("", "no rows"),
        ("1,2,$5\n2,3,$7\n", "line 1: .* not a number"),
        ("a;b,c\nd;e,f\n", "separator option"),
        ("Edges 2024\n" + "1 2\n" * 10, "line 1: .* title or a row"),
        ("1\t2\t5\n2\t3\t2 500\n", "line 2: '2 500'"),
        ("# Nodes: 3 Edges: 3\n1 2\n2 3\n", "is cut off"),
        ("p sp 2 2\na 1 2 5\n", "is cut off"),
        ("p sp 2 1\na 1 3 5\n", "line 2: '3' .* vertex from 1 to 2"),
        ("p sp 2 1\nv 1 2 5\n", "line 2: 'v'"),
        ("p sp 99999999999999 1\na 1 2 5\n", "past the limit"),
        ("%%MatrixMarket matrix coordinate real general\n2 3 0\n", "must be square"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 nan\n", "line 3: 'nan'"),
    ],
)
def test_bad_and_ambiguous_files_name_the_cause(file, content, cause):
    refused(edges, file(content), cause)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("t,u,v,w\nx,a,b,2\n", {"source": "V", "target": "u", "weight": "w"}, [("b", "a", 2)]),
        ("9,1,2,5\n", {"source": 2, "target": "3", "weight": 4}, [(1, 2, 5)]),
        ("1,2,nan\n", {"weight": False}, [(1, 2)]),
        ("from,to\n", {"header": False}, [("from", "to")]),
        ("x,y\na,b\n", {"header": True}, [("a", "b")]),
        ("made by,me\nsrc,dst\na,b\n", {"header": 2}, [("a", "b")]),
        ("a,b:c\n", {"separator": ":"}, [("a,b", "c")]),
        ("Zoë,c\n".encode("cp1252"), {"encoding": "cp1252"}, [("Zoë", "c")]),
        ("a;b;1,234\n", {"decimal": ","}, [("a", "b", 1.234)]),
        ("#rust,c\na,c\n", {"comment": ""}, [("#rust", "c"), ("a", "c")]),
        ("#rust,c\n", {"comment": "none"}, [("#rust", "c")]),
        (TABLE.encode("utf-16"), {"encoding": "utf-16"}, CLEAN),
        ("source,target\nsource,target\n", {"header": 1}, [("source", "target")]),
        ("id,user_id,friend_id\n1,10,20\n", {"source": 2, "target": 3}, [(10, 20)]),
        ("#rust,c\na,b\n", {"comment": "#"}, [("a", "b")]),
        ("day,from_user,to_user\nMon,1,2\n", {}, [(1, 2)]),
        ("day,from_user,to_user\nMon,1,2\n", {"source": "from_user"}, [(1, 2)]),
        ("day,from_user,to_user\nMon,1,2\n", {"source": "to_user"}, [(2, 1)]),
        ("block,hash,from_address,to_address,value\n9,h,a,b,4\n", {}, [("a", "b", 4)]),
        ("src_ip,dst_ip,src_mac,dst_mac\na,b,c,d\n", {"source": "src_mac"}, [("c", "d")]),
        ("source,target,days_to_ship\n1,2,3\n", {}, [(1, 2, 3)]),
        ("from,to,distance_to_target\n1,2,3\n", {}, [(1, 2, 3)]),
        (b"src,dst,note\n1,2,x\x81\n", {"encoding": "utf-8-sig"}, [(1, 2)]),
        ("from_user,to_user,post_id,thread_id\n1,2,3,4\n", {}, [(1, 2)]),
        ("from_user,to_user,source\n1,2,web\n", {"target": "to_user"}, [(1, 2)]),
        ("Source,Target,Type,Id,Weight\na,b,Directed,0,4\n", {}, [("a", "b", 4)]),
    ],
)
def test_options(file, content, options, expected):
    assert edges(file(content), **options) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weight": "cost"}, "no weight column 'cost'.*'src', 'dst'"),
        ({"weight": 0}, "no weight column '0'"),
        ({"weight": True}, "holds none"),
        ({"source": 1, "target": "src"}, "different columns"),
        ({"separator": "ab"}, "one ASCII character"),
        ({"encoding": "rot13"}, "no text encoding"),
        ({"header": 9}, "line 9"),
    ],
)
def test_wrong_options(file, options, cause):
    refused(edges, file("src,dst\n1,2\n"), cause, **options)


def test_public_graphs_have_the_counts_of_their_index(data):
    with open(data / "graphs/INDEX.tsv") as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    assert len(rows) == 8
    for row in rows:
        found = edges(data / "graphs" / row["file"])
        assert len(found) == int(row["edge_lines"])
        assert len({end for edge in found for end in edge[:2]}) == int(row["vertices"])
        assert sum(edge[0] == edge[1] for edge in found) == int(row["self_loops"])
        weights = [edge[2] for edge in found if edge[2:]]
        assert (f"{min(weights):g}..{max(weights):g}" if weights else "") == row["weights"]
    assert edges(data / "graphs/wiki-Vote.txt.gz") == edges(data / "graphs/wiki-Vote.txt")
    assert not open_graph(data / "graphs/out.subelj_euroroad_euroroad").directed
    assert vertices(data / "graphs/rome99.gr") == list(range(1, 3354))


def test_ldbc_files_find_their_vertices_and_direction(data):
    paths = list((data / "graphalytics").glob("*/*.e"))
    assert len(paths) == 14
    for path in paths:
        assert vertices(path) == list(map(int, path.with_suffix(".v").read_text().split()))
        lines = path.read_text().splitlines()
        assert edges(path) == [tuple(map(json.loads, line.split())) for line in lines]
        if path.parent.name == "example":
            assert open_graph(path).directed == ("undirected" not in path.name)


def test_vertices_without_edges(file):
    file("10\n20\n35\n", "g.v")
    assert vertices(file("10 20\n", "g.e")) == [10, 20, 35]
    assert vertices(file("", "g.e")) == [10, 20, 35]
    assert vertices(file("10 20\n", "other.e")) == []
    names = file("New York\nSan José\n", "cities.txt")
    assert vertices(file(TABLE), vertices=names) == ["New York", "San José"]
    assert vertices(file(TABLE), vertices=file("label,Id\nx,7\n", "nodes.csv")) == [7]


@pytest.mark.parametrize(
    ("content", "directed", "expected"),
    [
        ("# Undirected graph: g.txt\n1\t2\n", False, [(1, 2)]),
        ("% asym posweighted\n% 1 2 2\n1 2 3\n", True, [(1, 2, 3)]),
        ("% bip unweighted\n1 1\n", False, [("L1", "R1")]),
        ("c note\np edge 3 1\ne 1 2\n", False, [(1, 2)]),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n", False, [(2, 1)]),
        ("%%MatrixMarket matrix coordinate integer general\n3 3 1\n2 1 0\n", True, [(2, 1, 0)]),
    ],
)
def test_formats_that_state_a_direction(file, content, directed, expected):
    path = file(content, "graph")
    assert open_graph(path).directed == directed
    assert ("undirected" in open_graph(path).summary.split(", ")) != directed
    assert open_graph(path, directed=not directed).directed != directed
    assert edges(path) == expected


def test_a_symmetric_matrix_read_as_directed_has_both_arcs(file):
    path = file("%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 4\n", "g.mtx")
    assert edges(path, directed=True) == [(2, 1, 4), (1, 2, 4)]
    assert vertices(path) == [1, 2, 3]
    refused(edges, path, "source option does not apply", source=2)


def test_a_sparse_npz_is_an_adjacency_matrix(tmp_path):
    sp.save_npz(tmp_path / "g.npz", sp.csr_array([[0, 2, 0], [0, 0, 0], [0, 0, 0]]))
    assert edges(tmp_path / "g.npz") == [(0, 1, 2)]
    assert vertices(tmp_path / "g.npz") == [0, 1, 2]


def test_parquet(tmp_path, small_pieces):
    path = tmp_path / "g.parquet"
    frame = pd.DataFrame(CLEAN, columns=["from", "to", "km"]).astype({"to": "category"})
    frame.to_parquet(path, row_group_size=1)
    assert edges(path) == CLEAN
    assert len(read(open_graph(path))) == 3
    frame.assign(km=[1, 2, None]).to_parquet(path, row_group_size=1)
    refused(edges, path, "row 3: column 3 is empty")
    pd.DataFrame({"a": np.array([2**64 - 1], np.uint64), "b": np.int8([3])}).to_parquet(path)
    assert edges(path) == [(2**64 - 1, 3)]
    pd.DataFrame({"src": [1.5], "dst": [2.0]}).to_parquet(path)
    refused(edges, path, "'1.5' in column 1 is not an id")


@pytest.mark.parametrize("mark", ",;|")
def test_a_spaced_header_keeps_other_separators_inside_ids(file, mark):
    path = file(f"source target\na b{mark}c\nd e{mark}f\n", "edges.txt")
    assert edges(path) == [("a", f"b{mark}c"), ("d", f"e{mark}f")]


def test_a_wrong_encoding_is_named(file):
    with pytest.raises(InputError, match="the text is not cp1252"):
        open_graph(file(b"src,dst\nx\x81,b\n"), encoding="cp1252")
