from tests.servers import hbase, zookeeper  # noqa: F401
