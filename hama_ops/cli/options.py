"""Options that many commands share."""

from collections import Counter
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from hama_ops.errors import InputError

Store = Annotated[str | None, Option(help="A folder, or hbase://HOST:PORT. [env: HAMA_STORE]")]
Locks = Annotated[str | None, Option(help="zookeeper://HOST:PORT,... [env: HAMA_LOCKS]")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler's address. [env: HAMA_SCHEDULER]")]
Workers = Annotated[int | None, Option(help="Start this many worker processes.")]
Memory = Annotated[str | None, Option(help="The limit of each, such as 4GB.")]
WorkerTimeout = Annotated[
    str | None, Option(help="How long to wait for workers, such as 2h. [env: HAMA_WORKER_TIMEOUT]")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


class Command(TyperCommand):
    """Refuses a repeated option, of which the parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            harmless = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or harmless or ctx.resilient_parsing):
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times, and can take only one value")
        return super().parse_args(ctx, args)
