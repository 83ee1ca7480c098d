"""Damaged files give a result or one clear line, and the fast split equals the plain one."""

import gzip
import random
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.formats import open_graph, open_matrix
from hama_ops.formats.tokens import Dialect
from tests.formats.reading import edges, read
from tests.formats.test_matrices import A, saved

SAMPLES = {
    "snap.txt": b"# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n3\t1\n",
    "edges.csv": b'source,target,weight\nann,"b,c",1.5\n"b,c",di,-2\ndi,ann,3e1\n',
    "roads.gr": b"c roads\np sp 3 2\na 1 2 5\na 2 3 7\n",
    "dense.csv": b"a;b\n1,5;2\n3;-4,25\n5;6\n",
    "entries.csv": b"row,col,value\n0,1,2\n1,0,3\n2,2,4\n",
    "sparse.mtx": b"%%MatrixMarket matrix coordinate integer symmetric\n3 3 2\n2 1 5\n3 3 -7\n",
    "dense.mtx": b"%%MatrixMarket matrix array complex hermitian\n2 2\n1 0\n2 3\n4 0\n",
    "edges.gz": gzip.compress(b"1 2\n2 3\n", mtime=0),
    "dense.npy": saved(np.save, A),
    "dense.npz": saved(np.savez, A),
    "sparse.npz": saved(sp.save_npz, sp.csr_array(A[:3])),
    "edges.parquet": pd.DataFrame({"src": ["a", "b"], "dst": [1, 2]}).to_parquet(),
}
SCRAPS = [bytes([byte]) for byte in b' \t\n\r,;"#%-+.e09x\0\xff'] + [
    b"",
    b"9" * 20,
    b"\xef\xbb\xbf",
]
ROUNDS = 100


def mutations(name):
    generator = random.Random(name)
    for _ in range(ROUNDS):
        data = SAMPLES[name]
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data) + 1)
            lost = generator.choice([0, 1, 1, 1, 1, 4, len(data)])
            data = data[:at] + generator.choice(SCRAPS) + data[at + lost :]
        yield data


def outcome(opener, path):
    try:
        opened = opener(path)
        assert opened.summary.isprintable()
        return repr(read(opened))
    except InputError as error:
        return f"refused: {error}"


@pytest.mark.sampled(4)
@pytest.mark.filterwarnings("ignore")  # NumPy's, about odd headers
@pytest.mark.parametrize("name", SAMPLES)
def test_damage_never_crashes_and_both_splits_agree(file, monkeypatch, name):
    refusals = 0
    for data in mutations(name):
        path = file(data, name)
        for opener in (open_graph, open_matrix):
            fast = outcome(opener, path)
            if fast.startswith("refused: "):
                refusals += 1
                assert name in fast, data
                assert fast.isprintable(), data
            with monkeypatch.context() as patch:
                patch.setattr(Dialect, "_split_regular", lambda *_: None)
                plain = outcome(opener, path)
            assert without_addresses(fast) == without_addresses(plain), data
    assert refusals


def without_addresses(text):
    return re.sub("0x[0-9a-f]{8,}", "", text)


def test_no_damaged_row_is_dropped(file):
    generator = random.Random(0)
    for _ in range(3 * ROUNDS):
        lines = [f"{k},{k + 1},{k}.5".encode() for k in range(10, 16)]
        row, at = generator.randrange(6), generator.randrange(1, 10)
        scrap = generator.choice([scrap for scrap in SCRAPS if scrap not in b"\r\n"])
        lines[row] = lines[row][:at] + scrap + lines[row][at + 1 :]
        with suppress(InputError):
            found = edges(file(b"\n".join(lines)))
            assert [edge[2] for edge in found if edge != found[row]] == [
                k + 10.5 for k in range(6) if k != row
            ]
