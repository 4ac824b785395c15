"""Release 0.2.0 beside today's code, for the benchmarks of how long people wait.

It is unpacked from git's history, and runs on this Python's libraries.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import gettempdir
from typing import Any

COMMIT = "1962e4c"
ROOT = Path(__file__).parents[1]


def environments() -> dict[str, dict[str, str]]:
    """For "0.2.0" and for "today", the variables under which `import boxnorm` finds it."""
    folder = Path(gettempdir(), "boxnorm-benchmarks", COMMIT)
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT, "pipeline"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return {
        version: os.environ | {"PYTHONPATH": os.pathsep.join([str(top / "pipeline"), str(ROOT)])}
        for version, top in (("0.2.0", folder), ("today", ROOT))
    }


def result_under(environment: dict[str, str], module: str, *args: str) -> Any:
    """Run a module in a new process. Its last line of output is its result, as JSON."""
    lines = subprocess.check_output([sys.executable, "-m", module, *args], env=environment)
    return json.loads(lines.splitlines()[-1])
