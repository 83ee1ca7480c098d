from dataclasses import replace

import pytest

from benchmarks import inputs
from benchmarks.scoreboard import report, rows


def test_every_job_has_rows_of_every_kind():
    assert not rows.jobs_without_rows()
    for job in rows.JOBS.keys() - rows.NOT_BUILT_IN:
        mine = [row for row in rows.every_row(all_commands=False) if row.case.job == job]
        for size in ("small", "large"):
            sized = [row for row in mine if row.size == size]
            assert len({row.case.name for row in sized}) >= 2, job
            assert {row.setup for row in sized if row.route == "command"} == set(rows.WORKERS), job


def test_a_wrong_answer_is_reported_and_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "CACHE", tmp_path)
    name = "det/general/small/python/default"
    [right] = [row for row in rows.every_row(all_commands=False) if row.name == name]
    wrong = right._replace(case=replace(right.case, shape="wrong", call=lambda *_: 1.0))
    bad, good = records = list(rows.Board(1, every_peer=False).measure([wrong, right]))
    assert "off by" in bad["broken"]
    assert "broken" not in good
    assert good["ratio"] == pytest.approx(good["seconds"] / (good["peer seconds"] + good["round"]))
    assert report.worst_first(records[::-1]).splitlines()[0].split()[1] == wrong.name
    assert "**failed**" in report.by_job(records)
