"""The rule for headers and columns, on every kind of file and frame."""

from decimal import Decimal
from io import StringIO

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.formats import tokens
from hama_ops.graph.vertex_weights import read_weights
from tests.formats.reading import (
    edges,
    labelled,
    matrix,
    open_graph,
    open_matrix,
    refused,
    vertices,
)

FORMS = ["csv", "csv with index", "parquet", "dask parquet", "npz", "pandas", "arrow", "dask"]
CALLS = pd.DataFrame({"u": ["007", "7", "a/b"], "v": ["7", "x", "007"], "minutes": [1.5, 2, 3]})
CALLED = sorted(CALLS.itertuples(index=False, name=None))


@pytest.fixture(params=FORMS)
def table(request, tmp_path, ws):
    """Gives lines of CSV as one of the forms."""

    def make(lines):
        frame, path = pd.read_csv(StringIO(lines.replace(" / ", "\n"))), tmp_path / "table"
        frame.index = frame.index[::-1].to_numpy() ** 2 + 5
        match request.param:
            case "csv" | "csv with index":
                frame.reset_index(drop=True).to_csv(path, index=request.param != "csv")
            case "parquet":
                frame.to_parquet(path)
            case "dask parquet":
                dd.from_pandas(frame, 2, sort=False).to_parquet(path)
            case "npz":
                with open(path, "wb") as stream:
                    np.savez(stream, **{name: frame[name].tolist() for name in frame})
            case "pandas":
                return frame
            case "arrow":
                return pa.table(frame)
            case "dask":
                return dd.from_pandas(frame, 2, sort=False)
        return path

    make.form = request.param
    return make


EDGES = {
    "a,b / 1,2": [(1, 2)],
    "a,b,km / 1,2,5": [(1, 2, 5)],
    "Unnamed: 0,a,b,km / 0,1,2,5": [(1, 2, 5)],
    "a,b,kind / 1,2,road": [(1, 2)],
    "weight,a,b / 5,1,2": [(1, 2, 5)],
    "target,regulator / 2,1": [(1, 2)],
    "id,To,From,toll,Weight / 9,2,1,4,5": [(1, 2, 5)],
    "followee,follower / bo,ann / cy,di": [("ann", "bo"), ("di", "cy")],
    "caller,callee,from_year,to_year,cost / 1,2,3,4,5": [(1, 2, 5)],
    "from_user,to_user,source / 1,2,web": [(1, 2)],
    ":START_ID,role,:END_ID,:TYPE / p1,lead,m1,IN / p2,lead,m2,IN": [("p1", "m1"), ("p2", "m2")],
    "a:END_ID(N),:START_ID(N),weight:float / 2,1,5": [(1, 2, 5)],
    ":START_ID(User),:END_ID(Film) / 1,1": [("User:1", "Film:1")],
    "Source,Target,Type / 1,2,Undirected / 2,3,Directed / 3,3,undirected": [
        *[(1, 2), (2, 1), (2, 3), (3, 3)]
    ],
    "source,target,type / 1,2,acted / 2,3,directed": [(1, 2), (2, 3)],
}
WEIGHT_IN_DOUBT = [
    *(f"src,dst,{name} / 1,2,9" for name in ("timestamp", "createdAt", "year", "post_id", "key")),
    *(f"src,dst,{name} / 1,2,9" for name in ("starttime", "tstamp", "eventdate", "last_seen")),
    "src,dst,date / 1,2,2024-01-01",
    "src,dst,km,toll / 1,2,3,4",
    "src,dst,cost,distance / 1,2,3,4",
    "src,dst,road,km / 1,2,A1,4",
    "LINK,from,to / 0,1,2",
    "src_ip,src_port,dst_ip / 1,80,2",
]
ENDS_IN_DOUBT = [
    "LINK,A,B,time / 0,10,20,6",
    "n,A,B,weight / 0,10,20,6",
    "id,A,B / 0,10,20",
    "date,A,B / 0,10,20",
    "A,n,target / 10,0,20",
    "km,A,B / 0.5,10,20",
    "user,rating,item / 1,5,2",
    "source,from,to / 0,10,20",
    "src_ip,dst_ip,src_mac,dst_mac / 1,2,3,4",
]


@pytest.mark.parametrize("lines", EDGES)
def test_edges_are_found_alike(table, lines):
    given = table(lines)
    assert sorted(edges(given)) == EDGES[lines]
    assert open_graph(given).directed
    assert not open_graph(given).weight_question


@pytest.mark.parametrize("lines", WEIGHT_IN_DOUBT)
def test_a_weight_in_doubt_is_left_as_a_question(table, lines):
    given = table(lines)
    assert edges(given) == [(1, 2)]
    assert "weight=False" in open_graph(given).weight_question
    assert not open_graph(given, weight=False).weight_question


@pytest.mark.parametrize("lines", ENDS_IN_DOUBT)
def test_ends_in_doubt_are_asked_for(table, lines):
    given, names = table(lines), lines.split(" / ")[0].split(",")
    with pytest.raises(InputError, match=f"source option.*{', '.join(map(repr, names))}"):
        open_graph(given)
    row = list(map(float, lines.split(" / ")[1].split(",")))
    assert edges(given, source=names[2], target=names[1], weight=False) == [(row[2], row[1])]


def test_entries_are_found_alike(table):
    if table.form == "npz":
        return  # whose arrays are matrices themselves
    given = table("n,who,what,stars,time / 7,0,1,4.5,99 / 8,1,0,2,99")
    assert matrix(given, row="who", column="what", value="stars").tolist() == [[0, 4.5], [2, 0]]
    assert matrix(given, row="who", column="what", value=False).tolist() == [[0, 1], [1, 0]]
    assert matrix(given).tolist() == [[7, 0, 1, 4.5, 99], [8, 1, 0, 2, 99]]
    with pytest.raises(InputError, match="set the value option"):
        matrix(given, row="who", column="what")
    with pytest.raises(InputError, match="set the row option and the column option"):
        matrix(given, layout="entries")


def test_a_first_row_of_text(file, small_pieces):
    others = "".join(f"p{k},q{k}\n" for k in range(300))
    refused(edges, file("fan,idol\nann,bo\nbo,cy\n"), "line 1: .* set the header option")
    refused(edges, file(f"fan,idol\n{others}fan,idol\n"), "line 1: .* set the header option")
    assert edges(file("fan,idol\nann,bo\n"), header=True) == [("ann", "bo")]
    assert edges(file("fan,idol\nann,bo\n"), source="idol") == [("bo", "ann")]
    assert edges(file("i,j\nj,k\n")) == [("i", "j"), ("j", "k")]
    assert edges(file("ann,bo\n")) == [("ann", "bo")]
    assert len(edges(file(f"ann,bo\n{others}bo,cy\n"))) == 302


def test_gephis_type_is_read_to_the_last_row(file, small_pieces):
    rows = "Source,Target,Type,Weight\n" + "a,b,Undirected,2\n" * 300
    assert not open_graph(file(rows)).directed
    mixed = file(rows + "b,c,Directed,3\n")
    assert open_graph(mixed).directed
    assert set(edges(mixed)) == {("a", "b", 2), ("b", "a", 2), ("b", "c", 3)}
    assert len(edges(mixed, directed=False)) == 301
    refused(edges, file(rows + "b,c,Both,3\n"), "line 302: 'Both'")


def test_partition_columns_are_columns(tmp_path, file):
    CALLS.to_parquet(tmp_path / "pandas", partition_cols=["u"])
    assert sorted(edges(tmp_path / "pandas")) == sorted(edges(tmp_path / "pandas/u=*")) == CALLED
    # These writers do not note where the column stood.
    pq.write_to_dataset(pa.table(CALLS.to_dict("list")), tmp_path / "arrow", ["u"])
    refused(edges, tmp_path / "arrow", "source option.*'v', 'minutes', 'u'")
    refused(matrix, tmp_path / "arrow", "layout option")
    entries = labelled(tmp_path / "arrow", row="u", column="v")
    assert sorted((str(u), v, minutes) for u, v, minutes in entries) == CALLED
    named = CALLS[:2].rename(columns={"u": "caller", "v": "callee"})
    dd.from_pandas(named, 1).to_parquet(tmp_path / "dask", partition_on=["caller"])
    assert sorted(edges(tmp_path / "dask")) == CALLED[:2]
    file("dst,weight\n2,5\n", "text/src=1/part-0.csv")
    assert edges(tmp_path / "text") == [(1, 2, 5)]
    file("dst,weight\n2,5\n", "text/src=__HIVE_DEFAULT_PARTITION__/part-0.csv")
    refused(edges, tmp_path / "text", "column 3 is empty")
    file("1 2 5\n", "days/day=2024-01-01/part-0.txt")
    assert edges(tmp_path / "days") == [(1, 2, 5)]


def test_a_path_into_one_partition(tmp_path, file):
    named = CALLS.rename(columns={"u": "caller", "v": "callee"})
    pq.write_to_dataset(pa.table(named.to_dict("list")), tmp_path / "arrow", ["caller", "callee"])
    for path in ("caller=007", "caller=007/callee=7", "caller=007/*/*.parquet"):
        assert edges(tmp_path / "arrow" / path) == CALLED[:1]
    CALLS.to_parquet(tmp_path / "pandas", partition_cols=["u"])
    refused(edges, tmp_path / "pandas/u=007", "source option.*'v', 'minutes', 'u'")
    assert edges(tmp_path / "pandas/u=007", source="u", target="v") == CALLED[:1]
    # Other folders of the path are no columns.
    assert edges(file("a,b\n1,2\n", "run=3/g.csv")) == [(1, 2)]
    assert edges(file("src,dst\n1,2\n", "source=web/g.csv")) == [(1, 2)]
    pd.DataFrame({"fold": 3, "p": [1.5], "q": 2}).to_parquet(tmp_path / "x", partition_cols="fold")
    assert matrix(tmp_path / "x/fold=3").tolist() == [[1.5, 2]]


def test_numbers_saved_as_strings_may_be_the_weight(ws):
    frame = pd.DataFrame({"src": [0], "dst": [1], "km": ["3"], "toll": ["4"]})
    assert "weight=False" in open_graph(frame).weight_question
    with pytest.raises(InputError, match="set the value option"):
        open_matrix(frame)


@pytest.mark.parametrize("parts", [("1,2", "fan,idol\n3,4"), ("a,b,c\n1,2,x", "d,e,f\n3,4,y")])
def test_another_header_in_a_later_part_is_no_edge(file, tmp_path, parts):
    for k, part in enumerate(parts):
        file(part, f"part-{k}")
    refused(edges, tmp_path, "part-1, line 1: the header differs")


@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_a_short_first_part_is_no_small_matrix(file, tmp_path, save):
    frame = pd.DataFrame({"a": range(9), "b": 1, "c": 2})
    for k, part in enumerate((frame[:2], frame[2:])):
        file(save(part, index=False), f"part-{k}")
    refused(matrix, tmp_path, "layout option")
    assert matrix(file("1,2,3\n\n4,5,6\n# note\n7,8,9\n\n")).shape == (3, 3)


def test_a_late_007_is_not_row_7(file):
    path = file("row,col,value\n" + "7,0,1\n" * 300 + "007,0,1\n")
    refused(matrix, path, "line 302: '007' .* layout option to labels")


def test_a_later_part_may_start_with_text_ids(file, tmp_path):
    file("ann,bo\nbo,7\n", "part-0")
    file("cy,di\n8,9\n", "part-1")
    assert edges(tmp_path)[2:] == [("cy", "di"), ("8", "9")]


@pytest.mark.parametrize("sources", [range(1, 4), [3, 1, 7]])
def test_a_named_index_is_a_column_by_its_name(ws, tmp_path, sources):
    frame = pd.DataFrame({"dst": 4, "km": 5}, pd.Index(sources, name="src"))
    frame.to_parquet(tmp_path / "g.parquet", row_group_size=2)
    for given in (frame, pa.table(frame), tmp_path / "g.parquet"):
        assert edges(given, weight="km") == [(source, 4, 5) for source in sources]
    with pytest.raises(InputError, match="source option"):
        open_graph(frame.rename_axis("u"))


def test_an_index_is_no_vertex_in_a_list(ws, file):
    frame = pd.DataFrame({"town": ["x", "y"], "share": [3, 4]})
    for content in (frame.to_csv(), frame.set_index("town").to_parquet()):
        assert read_weights(ws.context, file(content, "shares")).to_dict() == {"x": 3, "y": 4}
        assert vertices(file("x,y\n"), vertices=file(content, "towns")) == ["x", "y"]


def test_types_of_parquet_columns(tmp_path):
    path, big = tmp_path / "g.parquet", [Decimal(2**64 - 1), Decimal(1)]
    columns = {"blob": [b"\xff", b"\0"], "src": big, "dst": big[::-1], "tags": [[1], []]}
    pq.write_table(pa.table(columns), path)
    assert edges(path) == [(2**64 - 1, 1), (1, 2**64 - 1)]
    assert edges(path, source="blob", target="dst")[0] == (b"\xff", b"1")
    refused(edges, path, "'tags' holds list", source="tags", target="dst")
    pq.write_table(pa.table({"a": [Decimal(10**30)], "b": [Decimal("7.00")], "c": [b"\xff"]}), path)
    assert edges(path) == [(10**30, 7)]


def test_a_frames_strings_stay_strings_and_its_numbered_columns_keep_their_numbers(ws):
    assert edges(pd.DataFrame({"a": ["1"], "b": [2]})) == [("1", "2")]
    assert edges(pd.DataFrame({"a": [1, "x"], "b": [2.0, 3.0]})) == [("1", "2"), ("x", "3")]
    assert edges(pd.DataFrame([[7, 8, 9]]), source=2, target=0, weight=1) == [(9, 7, 8)]
    assert edges(pd.DataFrame({"a": [], "b": []})) == []


@pytest.mark.parametrize("quote", ["", '"'])
def test_ratings_files(file, small_pieces, quote):
    path = file(f"1::2::5::978300760\n2::{quote}1{quote}::3::978302109\n", "ratings.dat")
    refused(matrix, path, "separator option")
    for options in ({"value": 3}, {"layout": "entries"}, {"row": 1, "column": "2"}):
        assert matrix(path, separator="::", base=1, **options).tolist() == [[0, 5], [3, 0]]
    assert edges(path, separator="::") == [(1, 2, 5), (2, 1, 3)]
    assert edges(file("a:b::c:d\n"), separator="::") == [("a:b", "c:d")]


def test_matlab_files(data, tmp_path, small_pieces):
    path = data / "other-formats/west0156.mat"
    expected = scipy.io.loadmat(path, spmatrix=False)["Problem"]["A"][0, 0]
    assert np.array_equal(matrix(path), expected.toarray())
    assert vertices(path) == list(range(1, 157))
    arrays = {"K": sp.csc_array([[0, 2.0], [0, 0]]), "f": [[1], [2]], "X": np.eye(3, 4, 1)}
    scipy.io.savemat(path := tmp_path / "a.mat", arrays)
    refused(matrix, path, "array option .* 'K', 'f', 'X'")
    assert matrix(path, array="f").tolist() == [1, 2]
    assert np.array_equal(matrix(path, array="X"), arrays["X"])
    path.write_bytes(path.read_bytes()[:200])
    refused(matrix, path, "cannot read")


@pytest.mark.parametrize("reader", [matrix, edges])
def test_other_formats_name_their_conversion(data, file, reader):
    calls = {"bcsstk01.rsa": "readHB", "karate.graph": "METIS", "heart_scale": "load_svmlight_file"}
    for name, call in calls.items():
        refused(reader, data / "other-formats" / name, call)
    for ending, call in {"gml": "read_gml", "gexf": "read_gexf", "net": "read_pajek"}.items():
        refused(reader, file("1 2\n", f"g.{ending}"), call)
    assert len(reader(file("1 2\n", "g.net"), separator="space")) == 1


@pytest.mark.parametrize("field", ["1,", "1 ", '"1",'])
def test_columns_have_a_limit(file, monkeypatch, field):
    monkeypatch.setattr(tokens, "MAX_COLUMNS", 50)
    refused(matrix, file(field * 500 + "1\n"), "line 1: .* limit of 50 columns")


@pytest.mark.parametrize("opener", [open_matrix, open_graph])
def test_an_unknown_option_lists_the_known(file, opener):
    with pytest.raises(InputError, match=r"no option 'sep'; its options are .*separator"):
        opener(file("1,2\n"), sep=",")
