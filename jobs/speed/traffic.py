"""What a round on Dask costs in bytes and in time.

    python -m jobs.speed.traffic

It runs in a network namespace of its own, where the loopback's counters hold nothing but its own
traffic. That takes Linux, `unshare` and iproute2. The delay is put into Dask's own transport.

It then projects larger clusters from the measured run of `python -m jobs.reach.large_fits billion`,
which has to come first. That run's time is split into what the workers share and what they cannot.
So the projection for two workers is the measured time, plus what a network adds.
"""

import json
import os
import subprocess
import sys
from time import perf_counter

import numpy as np

from boxnorm import MatrixCompletion
from boxnorm.execution import open_executor
from boxnorm.execution.base import identity
from boxnorm.execution.dask.executor import FAN
from jobs.harness import describe_machine, judge, report, skip
from jobs.large_stores import FIXED, FOLDER, counting, store, warm_cluster

ROWS, CELLS = 500_000, 100_000_000
DELAY = 0.02  # seconds, each way
PROJECTED = {"bytes_per_second": 10e9 / 8, "delay": 0.00025}


def empty_round(client, blocks: int) -> float:
    with open_executor(client) as executor:
        nothing, times = executor.scatter([0] * blocks), []
        for _ in range(40):
            began = perf_counter()
            executor.total(identity, nothing)
            times.append(perf_counter() - began)
    return float(np.median(times))


def task_cost(client) -> float:
    """What one more task in a round adds, at the driver and the scheduler."""

    def burst(count: int) -> float:
        began = perf_counter()
        client.gather([client.submit(identity, n, pure=False) for n in range(count)])
        return perf_counter() - began

    return (min(map(burst, [102] * 5)) - min(map(burst, [2] * 5))) / 100


def delay_links(client) -> None:
    """Hold back every message between two of the processes."""

    def delay(seconds: float) -> None:
        import asyncio

        from distributed.comm.tcp import TCP

        write = TCP.write

        async def late(*args, **options):
            await asyncio.sleep(seconds)
            return await write(*args, **options)

        TCP.write = late

    client.run(delay, DELAY)
    delay(DELAY)  # the driver's, and the scheduler's


def project(fit: dict, sent: float, empty: float, task: float, trips: float) -> None:
    rounds, each = fit["rounds"], sent / 4  # two workers, two hops each
    work = 2 * (fit["waiting"] - rounds * (empty + 2 * task))

    def seconds(workers: int) -> tuple[float, float]:
        levels = max(int(np.ceil(np.log(workers) / np.log(FAN))), 1)
        relays = 0 if workers <= FAN else 2 * np.ceil(workers / FAN)
        link = levels * min(workers ** (1 / levels), FAN) * each / PROJECTED["bytes_per_second"]
        fixed = levels * (empty + trips * PROJECTED["delay"]) + task * (workers + relays) + link
        return work / workers, rounds * fixed + fit["driver"]

    two, ten, hundred = (sum(seconds(workers)) for workers in (2, 10, 100))
    limit = next(n for n in range(2, 10_000) if np.subtract(*seconds(n)) < 0)
    report(
        f"A projection, not a measurement: a billion cells at a given rank and lam, which took "
        f"{fit['driver'] + fit['waiting']:.0f} s on two workers, would take {two:.0f} s on two "
        f"machines joined at 10 Gbit/s, {ten:.0f} s on 10 and {hundred:.0f} s on 100, with one "
        f"thread each. From {limit} workers on, half of the time is work that they cannot share."
    )


def main() -> bool:
    describe_machine()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    fits = []
    with warm_cluster(2) as client:
        for cells in (CELLS // 10, CELLS):
            data = store(ROWS, cells)
            with counting() as tally:
                MatrixCompletion(**FIXED, client=client).fit(data)
            fits.append(tally)
            print(f"{cells:,} cells: {tally}")
        empty, task = empty_round(client, 2), task_cost(client)
        delay_links(client)
        trips = (empty_round(client, 2) - empty) / DELAY
    small, large = (fit["bytes"] / fit["rounds"] for fit in fits)
    claim = (
        f"With 50,000 columns at rank 16, a round on two workers sends {small / 1e6:.0f} MB for "
        f"10 million cells and {large / 1e6:.0f} MB for 100 million."
    )
    met = judge(claim, large <= 1.1 * small, "no growth")
    report(
        f"An empty round takes {empty * 1e3:.0f} ms, and each further task adds "
        f"{task * 1e3:.1f} ms. A round waits for the network's delay {trips:.1f} times."
    )
    if (measured := FOLDER / "billion.json").exists():
        project(json.loads(measured.read_text()), large, empty, task, trips)
    else:
        skip("the projection", "`python -m jobs.reach.large_fits billion` has not run here")
    return met


if __name__ == "__main__":
    if sys.argv[1:] != ["--inside"]:
        os.execvp("unshare", ["unshare", "-rn", sys.executable, "-m", __spec__.name, "--inside"])
    sys.exit(not main())
