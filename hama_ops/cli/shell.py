"""`hama shell`: the interactive console of the HAMA paper, as IPython with a workspace open."""

import re
import signal
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import hama_ops as hama
from hama_ops.cli.options import Locks, Memory, Scheduler, Store, Workers, WorkerTimeout
from hama_ops.engines.drawing import printable
from hama_ops.errors import HamaError, InputError

if TYPE_CHECKING:
    from hama_ops.storage import Catalog


BANNER = """\
hama-ops, with `ws` open on the store {store}
`hama` and `np` are imported. Try:
  A = ws.poisson((30, 30)); s = hama.solve(A, np.ones(900)); s
  s.x.save("heat"); ws.load("heat")      # Tab completes stored names
  hama.pagerank(ws.rmat(10)).top(5)
  hama.solve?                            # help; Ctrl-D leaves
"""
# An open string where a stored name belongs.
NAME = re.compile(
    r"""(?:\.(?:load|save)\(\s*(?:name\s*=\s*)?(?=["'])|(?=["']hama://))
        (?P<quote>["'])(?:hama://)?(?P<typed>(?:\\.|(?!(?P=quote))[^\\])*)$""",
    re.VERBOSE,
)


def shell(
    store: Store = None,
    locks: Locks = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    memory: Memory = None,
    worker_timeout: WorkerTimeout = None,
) -> None:
    """Open IPython with a workspace, `ws`."""
    if find_spec("IPython") is None:
        raise InputError(
            'the shell needs IPython: run `pip install ".[shell]"` in the hama-ops folder'
        )
    import numpy as np
    from IPython.terminal.ipapp import TerminalIPythonApp

    # As Ctrl-C, which is what other commands make of it, it would only clear the line.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    cluster: dict[str, Any] = {"scheduler": scheduler, "workers": workers, "memory": memory}
    cluster["worker_timeout"] = worker_timeout
    with hama.connect(store=store, locks=locks, **cluster) as workspace:
        names = {"ws": workspace, "hama": hama, "np": np}
        app = TerminalIPythonApp.instance(user_ns=names, display_banner=False)
        app.initialize([])
        console: Any = app.shell
        console.Completer.custom_matchers.append(_completer(workspace.catalog))
        console.set_custom_exc((HamaError,), _briefly)
        print(BANNER.format(store=printable(workspace.catalog.url)), end="")
        app.start()


def _completer(catalog: "Catalog") -> Any:
    from IPython.core.completer import SimpleCompletion, context_matcher

    @context_matcher(priority=10)
    def stored_names(context: Any) -> dict[str, Any]:
        if not (found := NAME.search(context.text_until_cursor)):
            return {"completions": []}
        quote, typed = found["quote"], found["typed"]
        # Escaped, so that a name cannot end its string and go on as code.
        literals = (n.replace("\\", "\\\\").replace(quote, "\\" + quote) for n in catalog.names())
        # IPython replaces its own token, which is the part of the name after a space or a slash,
        # or reaches back over `hama://`.
        before = context.text_until_cursor.removesuffix(context.token)
        line = context.text_until_cursor.removesuffix(typed)
        texts = [(line + name)[len(before) :] for name in literals if name.startswith(typed)]
        completions = [SimpleCompletion(text, type="stored") for text in texts]
        return {"completions": completions, "suppress": True}

    return stored_names


def _briefly(console: Any, kind: type, error: HamaError, *_: Any, **__: Any) -> None:
    """Our errors name their cause in a line. In a user's own code the place matters too."""
    console.showtraceback(exception_only=not isinstance(error, hama.ProgramError))
