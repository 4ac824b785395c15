import subprocess
import sys

import numpy as np
import pytest

from boxnorm import InputError, MatrixCompletion
from boxnorm.cli.flags import settings_from
from boxnorm.cli.parser import build_parser
from boxnorm.settings import CompletionSettings


def test_flags_and_python_values_mean_the_same():
    flags = (
        "fit x --lam 0.1,1 --rank 5,none --k 2 --threshold auto --no-clip --cv 3 --max-time none"
    )
    given = {
        "lam": np.array([0.1, 1]),
        "rank": (5, None),
        "k": 2,
        "threshold": "auto",
        "clip": False,
        "cv": 3,
    }
    from_flags = settings_from(build_parser().parse_args(flags.split()), CompletionSettings)
    assert from_flags.values() == CompletionSettings.parse(given).values()
    assert from_flags.rank == [5, None]


def test_every_setting_is_a_documented_parameter():
    names = CompletionSettings().values().keys()
    assert MatrixCompletion().get_params().keys() == names
    assert all(f"\n{name} : " in MatrixCompletion.__doc__ for name in names)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"k": 0.5}, "k must be a number from 1"),
        ({"k": [2, 0]}, "k must be"),
        ({"a": 1.0}, "a < b"),
        ({"a": [0, 3], "b": 2}, "a < b"),
        ({"lam": 0}, "lam must be"),
        ({"lam": float("nan")}, "lam must be"),
        ({"lam": []}, "lam must be"),
        ({"rank": 2.5}, "rank must be"),
        ({"norm": "nuclear"}, "norm must be"),
        ({"norm": "trace", "k": 2}, "has no setting k"),
        ({"norm": "k-support", "a": 0.1}, "has no setting a"),
        ({"gamma": 1}, "has no setting gamma"),
        ({"center": True}, "center must be"),
        ({"clip": "no"}, "clip must be"),
        ({"cv": 1}, "cv must be"),
        ({"treshold": 3}, "did you mean 'threshold'"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(given, message):
    with pytest.raises(InputError, match=message):
        CompletionSettings.parse(given)


def test_help_imports_nothing_heavy():
    code = "import sys, boxnorm.cli; boxnorm.cli.build_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
