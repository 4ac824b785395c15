"""Install boxnorm as users do, outside the checkout, and run the demo, a Dask fit and a sweep.

    python -m jobs.reliability.installs [--uv UV] [--newest-python PATH] [WAY ...]

The ways are `wheel`; `git`, from this repository's last commit; `read-only`, where no folder of the
installation can be written to (Linux, with `unshare`); `oldest`, with the least version of each
declared dependency; and `newest`, on that Python. Each gets a passing environment from uv.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from jobs.harness import judge

ROOT = Path(__file__).resolve().parents[2]
WAYS = ("wheel", "git", "read-only", "oldest", "newest")
FIXED = ["--norm", "trace", "--lam", "7", "--rank", "none", "--pattern", "0"]
RECIPE = """
repeats = 2
[data]
source = "boxnorm-demo.zarr"
[settings]
rank = 8
pattern = 0
[models.trace]
lam = [5, 10]
[models.k-support]
lam = 0.01
k = 2
"""
READ_ONLY = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"'


def install(way: str, folder: Path, uv: str, python: str) -> None:
    wanted = [f"git+{ROOT.as_uri()}"]
    if way != "git":
        subprocess.check_call([uv, "build", "-q", "--wheel", "-o", folder / "dist", ROOT])
        wanted = list(folder.glob("dist/*.whl"))
    if way == "oldest":
        wanted += ["--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml"]
    subprocess.check_call([uv, "venv", "-q", "--python", python, folder / "env"])
    subprocess.check_call([uv, "pip", "install", "-q", "--python", folder / "env", *wanted])


def works(way: str, folder: Path) -> bool:
    command = [folder / "env/bin/boxnorm"]
    if way == "read-only":
        command = ["unshare", "-rm", "sh", "-c", READ_ONLY, folder / "env", *command]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def run(*arguments: str) -> dict:
        return json.loads(
            subprocess.check_output([*command, *arguments, "--json"], cwd=folder, env=env)
        )

    (folder / "sweep.toml").write_text(RECIPE)
    demo = run("demo")["fits"]
    fit = run("fit", "boxnorm-demo.zarr", "--workers", "2", "--holdout", "0.2", *FIXED)
    sweep = run("sweep", "sweep.toml")["lines"]
    errors = demo["box"]["test_rmse"], fit["test_rmse"], *(line["error"]["mean"] for line in sweep)
    claim = f"{way}: test errors {', '.join(f'{error:.4f}' for error in errors)}"
    return judge(claim, max(errors) < demo["frobenius"]["test_rmse"] and bool(fit["run_id"]))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", metavar="WAY", default=WAYS)
    parser.add_argument("--uv", default="uv")
    parser.add_argument("--newest-python", default=sys.executable)
    args, verdicts = parser.parse_args(), []
    for way in args.ways:
        with TemporaryDirectory() as name:
            install(
                way, Path(name), args.uv, args.newest_python if way == "newest" else sys.executable
            )
            verdicts.append(works(way, Path(name)))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
