"""The first fit after installing.

    python -m jobs.speed.compile

The figure is what a default fit then takes beyond a first fit in any later process.
"""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from jobs.harness import describe_machine, report, timed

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
    report(f"Compiling the loops adds {cold - warm:.1f} s, once.")


if __name__ == "__main__":
    main()
