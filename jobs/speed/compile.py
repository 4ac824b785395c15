"""The one-off time to compile the loops, which no other benchmark includes.

python -m jobs.speed.compile

It is what the first default fit after installing takes beyond a first fit in any later process.
"""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from jobs.harness import describe_machine, keep, timed

FIT = """
import numpy as np
from boxnorm import MatrixCompletion
from boxnorm.datasets.simulated import star_ratings
cells = star_ratings(300, 200, 30, seed=0)
MatrixCompletion().fit(np.column_stack([cells.rows, cells.cols]), cells.values)
"""


def main() -> None:
    describe_machine()
    with TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", FIT], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (timed(lambda: subprocess.check_call(command, env=env))[0] for _ in range(2))
    print(claim := f"compiling the loops takes {cold - warm:.1f} s, once after installing")
    keep(claim=claim, met=None)


if __name__ == "__main__":
    main()
