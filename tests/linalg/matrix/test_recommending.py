"""examples/recommend.py, on three worker processes."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import small_shares

EXAMPLE = Path(__file__).parents[3] / "examples/recommend.py"
recommend = runpy.run_path(str(EXAMPLE))["recommend"]


def ratings(folder, users, name=int):
    """In three files, with ids that are no positions, and with some items rated twice."""
    random = np.random.default_rng(0)
    user = random.integers(users, size=20 * users)
    item = (random.random(len(user)) ** 2 * 40).astype(int) * 4 + user % 4
    stars = random.integers(0, 6, len(user)).astype(float)
    table = pd.DataFrame({"user": 7 * user + 3, "item": 11 * item, "stars": stars})
    table = table.astype({"user": name, "item": name})
    folder.mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
        table.iloc[rows].to_parquet(folder / f"{part}.parquet", index=False)
    return table


@pytest.mark.parametrize("name", [int, str])
def test_the_picks_are_those_of_pandas_and_lapack(three, tmp_path, name):
    table = ratings(tmp_path / "ratings", 300, name)
    recommend(three, str(tmp_path / "ratings"), str(tmp_path / "picks.parquet"))

    stars = table.pivot_table("stars", "user", "item", aggfunc="last")
    u, s, vt = np.linalg.svd(stars.fillna(0), full_matrices=False)
    scores = pd.DataFrame(u[:, :20] * s[:20] @ vt[:20], stars.index, stars.columns)
    unseen = scores.where(stars.isna()).stack().dropna().sort_values(ascending=False)
    expected = unseen.groupby("user").head(10).reset_index().sort_values("user", kind="stable")
    picks = pd.read_parquet(tmp_path / "picks.parquet").sort_values("row", kind="stable")
    assert picks["row"].tolist() == expected["user"].tolist()
    assert picks["column"].tolist() == expected["item"].tolist()
    np.testing.assert_allclose(picks["value"], expected[0], atol=1e-6)
    assert len(EXAMPLE.read_text().splitlines()) < 40


def test_the_drivers_memory_does_not_grow(three, tmp_path):
    """At ten times the input, the picks alone take 6 MB more."""
    peaks = []
    for users in (3000, 30_000):
        ratings(source := tmp_path / str(users), users)
        with small_shares(1 << 20):
            tracemalloc.start()
            recommend(three, str(source), str(tmp_path / "picks.parquet"))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 3e6, peaks
