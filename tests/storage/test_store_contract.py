"""What every store must do when nothing goes wrong. Each test runs on a folder and on HBase."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from hama_ops.errors import InputError
from hama_ops.storage import Lineage, open_catalog, retention
from tests.storage.support import fill, load, publish, save, value_of

NUMBERS = st.one_of(
    hnp.boolean_dtypes(),
    hnp.integer_dtypes(),
    hnp.unsigned_integer_dtypes(),
    hnp.floating_dtypes(),
    hnp.complex_number_dtypes(),
)
ARRAYS = hnp.arrays(NUMBERS, hnp.array_shapes(min_dims=0, min_side=0))
VIEWS = ARRAYS | ARRAYS.map(np.transpose) | ARRAYS.map(lambda a: np.atleast_1d(a)[::-2])


def test_arrays_come_back_bit_for_bit(catalog):
    with catalog.write("a") as draft:

        @given(st.dictionaries(st.text(max_size=3), VIEWS, max_size=3))
        def round_trip(arrays):
            found = draft.blocks.get(draft.blocks.put("0", arrays))
            assert list(found) == list(arrays)
            for name, array in arrays.items():
                native = array.astype(array.dtype.newbyteorder("="))
                assert (found[name].dtype, found[name].shape) == (native.dtype, native.shape)
                assert found[name].tobytes() == native.tobytes()
                assert found[name].flags.carray

        round_trip()


@pytest.mark.parametrize("size", [2**21 - 3, 2**21 - 2, 11 * 2**20 + 1])
def test_blocks_at_a_chunk_edge_and_beyond_the_cell_limit(catalog, size):
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    with catalog.write("a") as draft:
        ref = draft.blocks.put("0", {"flags": np.ones(3, bool), "data": data})
        assert ref.nbytes == size + 3
        assert np.array_equal(draft.blocks.get(ref)["data"], data)


def test_a_version_keeps_what_it_was_given(catalog):
    lineage = Lineage("multiply", {"method": "block"}, ["hama://a@3", "/data/b.mtx"])
    meta = {"rows": np.int64(2**60 + 1), "type": "dense", "long": "é" * 2_000_000}
    began = datetime.now(UTC)
    saved = save(catalog, "c", 1.0, meta=meta, lineage=lineage, purpose="Gram\nmatrix")
    with catalog.read("hama://c") as reading:
        version = reading.version
    assert version == saved
    assert (version.uri, version.kind, version.format) == ("hama://c@1", "matrix", 1)
    assert (version.meta, version.lineage, version.purpose) == (meta, lineage, "Gram\nmatrix")
    assert version.nbytes == 8 * 201
    assert began <= version.created <= datetime.now(UTC)
    assert version.owner


def put_twice(pipe, blocks):
    with ThreadPoolExecutor(4) as pool:
        refs = pool.map(lambda i: blocks.put(str(i), {"x": np.full(999, 5)}), [0, 1, 0, 1])
        pipe.send((blocks.visible(), list(refs)))


def test_other_processes_put_the_same_blocks_at_once(catalog, processes):
    with catalog.write("a") as draft:
        children = [processes.start(put_twice, draft.blocks) for _ in range(2)]
        (seen, refs), (_, again) = (child.hear() for child in children)
        publish(draft, refs + again)
    assert seen
    assert load(catalog, "a") == 5


def test_a_second_put_that_differs_does_not_spoil_the_first(catalog):
    with catalog.write("a") as draft:
        first, second = fill(draft, 1), fill(draft, 2)
        with pytest.raises(ValueError, match="listed twice"):
            publish(draft, first + second)
        publish(draft, first)
    assert load(catalog, "a") == 1


def test_blocks_of_another_object_are_refused(catalog):
    other = save(catalog, "other", 1)
    with catalog.write("a") as draft, pytest.raises(ValueError, match="another draft"):
        publish(draft, other.blocks.values())


def test_versions_count_up_and_a_number_is_never_used_again(catalog):
    for value in (10, 20, 30):
        save(catalog, "a", value)
    save(catalog, "B", 0)
    assert [load(catalog, name) for name in ("a", "a@1", "hama://a@2")] == [30, 10, 20]
    assert [version.uri for version in catalog.list()] == ["hama://B@1", "hama://a@3"]
    catalog.remove("a@3")
    assert [version.number for version in catalog.history("a")] == [1, 2]
    assert load(catalog, "a") == 20
    catalog.remove("a")
    assert [version.name for version in catalog.list()] == ["B"]
    assert save(catalog, "a", 40).number == 4
    with pytest.raises(InputError, match="no version 1; the newest kept are 4"):
        catalog.read("a@1")


def test_names_stay_text(catalog):
    names = ["a", "A", "é", "..", "../../x", "/", "a/b", "a b", "a@b", "a')", "-", "图" * 200]
    for value, name in enumerate(names):
        save(catalog, name, value)
    assert [version.name for version in catalog.list()] == sorted(names)
    assert [load(catalog, name) for name in names] == list(range(len(names)))
    assert load(catalog, "e\N{COMBINING ACUTE ACCENT}") == 2


def test_an_unknown_name_gets_a_suggestion(catalog):
    with pytest.raises(InputError, match=r"nothing is stored as 'gram'.*hama ls"):
        catalog.read("gram")
    save(catalog, "Gram", 1)
    for call in (catalog.read, catalog.history, catalog.remove, catalog.annotations):
        with pytest.raises(InputError, match="did you mean 'Gram'"):
            call("GRAMS")


def test_leaving_a_draft_removes_it(catalog, place):
    kept = save(catalog, "a", 1)
    for name in ("a", "new"):
        with catalog.write(name) as draft:
            fill(draft, 2)
        assert not draft.blocks.visible()
    assert place.ids_with_data() == {kept.object_id}
    assert len(catalog.store.heads()) == 1
    assert save(catalog, "a", 3).number == 2


def test_annotations_belong_to_one_version(catalog):
    save(catalog, "a", 1)
    catalog.annotate("a", "eigen", {"values": [0.0]})
    catalog.annotate("a@1", "eigen", {"values": np.array([0.1, 2.0]), "vectors": "hama://v@1"})
    catalog.annotate("a@1", "../Eigen", {})
    save(catalog, "a", 2)
    assert catalog.annotations("a") == {}
    assert catalog.annotations("a@1") == {
        "eigen": {"values": [0.1, 2.0], "vectors": "hama://v@1"},
        "../Eigen": {},
    }


def test_collection_keeps_the_newest_and_the_recently_replaced(catalog, place, monkeypatch):
    versions = [save(catalog, "a", value) for value in range(4)]
    assert catalog.collect().removed == []

    class WeekAfterTheSecond(datetime):
        @classmethod
        def now(cls, tz):
            return versions[1].created + timedelta(days=7)

    monkeypatch.setattr(retention, "datetime", WeekAfterTheSecond)
    assert [garbage.what for garbage in catalog.collect().removed] == ["hama://a@1"]
    rehearsed = catalog.collect(keep=2, days=0, dry_run=True)
    assert load(catalog, "a@2") == 1
    done = catalog.collect(keep=2, days=0)
    assert done.removed == rehearsed.removed
    assert (len(done.removed), done.nbytes) == (1, 8 * 201)
    assert place.ids_with_data() == {version.object_id for version in versions[2:]}


def test_what_is_in_use_outlives_collection_and_removal(catalog, place):
    save(catalog, "a", 1)
    first, second = catalog.read("a"), catalog.read("a")
    with place.open() as other, catalog.write("b") as draft:
        refs = fill(draft, 7)
        save(other, "a", 2)
        first.close()
        report = other.collect(days=0)
        assert report.removed == []
        assert [garbage.reason for garbage in report.in_use] == ["expired", "orphan"]
        other.remove("a")
        assert other.collect(days=0).removed == []
        assert value_of(second) == 1
        assert pickle.loads(pickle.dumps(second.blocks)).visible()
        kept = publish(draft, refs)
    second.close()
    assert catalog.collect().nbytes == 8 * 201
    assert place.ids_with_data() == {kept.object_id}


def test_copy_there_and_back(catalog, tmp_path):
    lineage = Lineage("add", {"n": 1}, ["hama://x@1", "y.npy"])
    save(catalog, "a", 1, meta={"rows": 2}, purpose="why", lineage=lineage)
    catalog.annotate("a", "eigen", {"values": [1], "vectors": "hama://v@1"})
    save(catalog, "a", 2)
    with open_catalog(str(tmp_path / "other")) as other:
        catalog.copy("a@1", other)
        back = other.copy("a", catalog, "b")
    assert (back.meta, back.purpose, load(catalog, "b")) == ({"rows": 2}, "why", 1)
    assert back.lineage == Lineage("add", {"n": 1}, [f"hama://x@1 in {catalog.url}", "y.npy"])
    eigen = {"values": [1], "vectors": f"hama://v@1 in {catalog.url}"}
    assert catalog.annotations("b") == {"eigen": eigen}
