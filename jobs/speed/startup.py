"""Commands from the shell, beside `python -c "import scipy.sparse"`.

    python -m jobs.speed.startup

The three commands take turns, and each figure is a median. As after an ordinary installation, the
package's bytecode is written first, and the fit has run once, so that its loops are compiled.
"""

import compileall
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import boxnorm
from jobs.harness import data_path, describe_machine, judge, timed

RUNS = 5
FIXED = "--norm trace --lam 15 --rank 30 --pattern 0 --no-tracking"


def main() -> bool:
    describe_machine()
    compileall.compile_dir(Path(boxnorm.__file__).parent, quiet=1)
    fit = ["fit", str(data_path("ml-100k/u.data").resolve()), *FIXED.split()]
    commands = [["-c", "import scipy.sparse"], ["-m", "boxnorm", "--help"], ["-m", "boxnorm", *fit]]
    with TemporaryDirectory() as folder:

        def run(arguments: list[str]) -> None:
            subprocess.run(
                [sys.executable, *arguments], cwd=folder, check=True, capture_output=True
            )

        rounds = [[timed(run, command)[0] for command in commands] for _ in range(1 + RUNS)]
    unit, helping, fitting = map(median, zip(*rounds[1:], strict=True))
    print(f"import scipy.sparse {unit:.2f} s, --help {helping:.2f} s, fit {fitting:.2f} s")
    claim = f"`boxnorm --help` takes {helping / unit:.2f} times as long as that import."
    met = judge(claim, helping <= 0.5 * unit, "at most 0.5 times")
    claim = f"A fit of MovieLens 100k at fixed settings takes {fitting / unit:.2f} times as long."
    return judge(claim, fitting <= 8 * unit, "at most 8 times") and met


if __name__ == "__main__":
    sys.exit(not main())
