import pytest

from tests.servers import hbase, zookeeper  # noqa: F401
from tests.storage.support import Place, Processes


@pytest.fixture
def local_place(tmp_path):
    return Place(str(tmp_path / "store"), None)


@pytest.fixture
def hbase_place(hbase, zookeeper):  # noqa: F811
    """HBase with nothing in it."""
    place = Place(hbase.url, zookeeper.url)
    with place.table("hama.admin.table") as table, place.open() as catalog:
        for object_id in catalog.store.objects():
            catalog.store.delete(object_id)
        for row, cells in list(table.scan(columns=[b"head:record"])):
            if any(cells.values()):
                table.put(row, {b"head:record": b""})
        yield place
        catalog.relock(force=True)  # a test may have moved the store to other locks


@pytest.fixture(params=["local", "hbase"])
def place(request):
    return request.getfixturevalue(f"{request.param}_place")


@pytest.fixture
def catalog(place):
    with place.open() as catalog:
        yield catalog


@pytest.fixture
def local(local_place):
    with local_place.open() as catalog:
        yield catalog


@pytest.fixture
def processes():
    with Processes() as processes:
        yield processes
