"""A long fit in a pipe says now and then how far it is."""

import re
from itertools import count

from samples import FIXED_FLAGS, planted, write_ratings


def test_a_line_comes_every_half_minute(run, monkeypatch):
    fit = "fit", write_ratings("r.csv", *planted()), "--no-tracking", *FIXED_FLAGS, "--tol", 1e-9
    assert "round" not in run(*fit)[2]
    monkeypatch.setattr("boxnorm.cli.progress.monotonic", count(0, 15).__next__)
    found = re.findall(r"^(0:\d\d:\d\d) round (\d+)", run(*fit)[2], re.M)
    assert [time for time, _ in found[:2]] == ["0:00:30", "0:01:00"]
    assert int(found[1][1]) - int(found[0][1]) == 2
