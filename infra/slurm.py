"""A cluster of SLURM jobs, through dask-jobqueue. It lasts until this script is stopped.

    pip install dask-jobqueue
    boxnorm certificates ~/boxnorm-tls        # in a folder that the compute nodes see
    python infra/slurm.py ~/boxnorm-tls --queue normal --nodes 4

Workers that reach their time limit leave, new ones are asked for, and jobs go on across that.
"""

import argparse
import signal
import sys
import time
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("tls", type=Path, help="A folder from `boxnorm certificates`.")
parser.add_argument("--queue")
parser.add_argument("--nodes", type=int, default=2)
parser.add_argument("--cores", type=int, default=16)
parser.add_argument("--memory", default="60GB")
parser.add_argument("--walltime", default="04:00:00")
parser.add_argument("--dry-run", action="store_true", help="Print a worker's batch script.")
args = parser.parse_args()

tls = args.tls.resolve()
roles = ("scheduler", "worker", "client")
certificates = {f"tls_{r}_{part}": str(tls / "node.pem") for r in roles for part in ("cert", "key")}
# Every worker's end counts against the job that it was driving.
dask.config.set(distributed__scheduler__allowed_failures=1000)
dask.config.set(distributed__scheduler__worker_ttl="60s")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop(number: int, _: object) -> None:
    """Leave the `with` block, which cancels the batch jobs. No second signal cuts that short."""
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


for number in STOP_SIGNALS:
    if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
        signal.signal(number, stop)

with SLURMCluster(
    queue=args.queue,
    cores=args.cores,
    processes=1,  # its threads share one copy of the short factor
    memory=args.memory,
    walltime=args.walltime,
    protocol="tls://",
    security=Security(tls_ca_file=str(tls / "ca.pem"), require_encryption=True, **certificates),
    # Dask's HTTP ports have no login.
    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    | ({"host": "127.0.0.1"} if args.dry_run else {}),
    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster:
    if args.dry_run:
        print(cluster.job_script())
    else:
        cluster.adapt(minimum_jobs=args.nodes, maximum_jobs=args.nodes)
        print(f"source {tls}/client.env")
        print(f"boxnorm submit RECIPE --scheduler {cluster.scheduler_address}", flush=True)
        while True:
            time.sleep(1)  # signal.pause() would miss a signal that another thread receives
