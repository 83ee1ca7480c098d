"""`hama shell` in a pseudo-terminal, typed into as a user would."""

import os
import re
import sys

import pexpect
import psutil
import pytest

import hama_ops as hama
from hama_ops.cli.shell import BANNER
from tests.support import eventually, living

NAMES = {"results/gram 2": 2, 'x"); print("ran': 3, "stiffness": 4}


class Terminal:
    def __init__(self, folder, *options):
        settings = {"TERM": "xterm", "IPYTHONDIR": str(folder), "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.child = pexpect.spawn(
            sys.executable,
            ["-m", "hama_ops", "shell", "--store", str(folder / "store"), *options],
            env=os.environ | settings,
            encoding="utf-8",
            dimensions=(50, 200),
            timeout=120,
        )
        self.cell = 0
        self.banner = self.until_prompt()

    def until_prompt(self):
        self.cell += 1
        self.child.expect(rf"In \[(\x1b\[[\d;]*m)*{self.cell}(\x1b\[[\d;]*m)*\]")
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", self.child.before)

    def enter(self, text):
        self.child.send(text + "\r")
        return self.until_prompt()


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    with hama.connect(store=folder / "store") as ws:
        for name, size in NAMES.items():
            ws.identity(size).save(name)
    opened = Terminal(folder)
    yield opened
    opened.child.close(force=True)


@pytest.mark.parametrize(
    ("typed", "last", "size"),
    [
        ('ws.load("sti', "ffness", 4),
        ('ws.load("hama://sti', "ffness", 4),
        ('ws.load("results/g', "ram", 2),
        ('ws.load(name="x', "print", 3),
    ],
)
def test_tab_completes_a_stored_name_as_text(terminal, typed, last, size):
    terminal.child.send(typed + "\t")
    terminal.child.expect_exact(last)
    assert f": ({size}, {size})" in terminal.enter('").shape')


def test_what_the_banner_suggests_works(terminal):
    assert "/store" in terminal.banner
    solve, store, rank, _ = (line.split("#")[0].strip() for line in BANNER.splitlines()[2:])
    assert "cg" in terminal.enter(solve)
    assert "Matrix" in terminal.enter(store)
    assert re.search(r"\[\(\d+, 0\.\d+\)", terminal.enter(rank))


def test_an_error_is_a_line_and_ctrl_c_leaves_the_workspace_working(terminal):
    shown = terminal.enter('ws.load("stifness")')
    assert "InputError" in shown
    assert "Traceback" not in shown
    endless = "hama.pagerank(ws.grid(9, 9), iterations=10**9)"
    terminal.child.send(f"with hama.watching(lambda _: print('under' + 'way')): {endless}\r\r")
    terminal.child.expect("underway")
    terminal.child.sendintr()
    assert "KeyboardInterrupt" in terminal.until_prompt()
    assert ": 12" in terminal.enter("int(ws.identity(12).sum())")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("leave", ["exit", "SIGTERM"])
def test_typed_functions_run_on_workers_which_end_with_the_shell(tmp_path, leave):
    terminal = Terminal(tmp_path, "--workers", "1")
    try:
        shown = terminal.enter("hama.mapreduce('a b a'.split(' '), lambda w: [(w, 1)], sum).top(1)")
        assert "[('a', 2)]" in shown
        workers = psutil.Process(terminal.child.pid).children(recursive=True)
        assert workers
        if leave == "exit":
            terminal.child.send("exit\r")
        else:
            os.kill(terminal.child.pid, 15)
        terminal.child.expect(pexpect.EOF)
        assert "Traceback" not in terminal.child.before
        assert terminal.child.wait() == (0 if leave == "exit" else None)
        eventually(lambda: not living(workers))
    finally:
        terminal.child.close(force=True)
