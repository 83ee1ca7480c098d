"""Options that many commands share."""

from typing import Annotated

from typer import Option

Store = Annotated[str | None, Option(help="A folder, or hbase://HOST:PORT. [env: HAMA_STORE]")]
Locks = Annotated[str | None, Option(help="zookeeper://HOST:PORT,... [env: HAMA_LOCKS]")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler's address. [env: HAMA_SCHEDULER]")]
Workers = Annotated[int | None, Option(help="Start this many worker processes.")]
Memory = Annotated[str | None, Option(help="The limit of each, such as 4GB.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
