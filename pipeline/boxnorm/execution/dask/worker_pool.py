"""Which of a cluster's workers can work, and which blocks each one has."""

import logging
from collections.abc import Callable, Sequence
from itertools import islice
from math import inf
from random import sample
from statistics import fmean
from time import monotonic, sleep
from typing import Any

from distributed import Client

from boxnorm.errors import ClusterError
from boxnorm.execution.dask.node_checks import check_scheduler, worker_faults
from boxnorm.execution.dask.waiting import POLL_EVERY, ask, patience
from boxnorm.execution.stopping import check

log = logging.getLogger("boxnorm")

FIRST_WAIT = 10  # seconds to wait for a cluster that has no worker
LATER_WAIT = 600  # and for one that has lost them all


class WorkerPool:
    """`threads` has the workers that answer and have passed their checks, by address."""

    def __init__(self, client: Client, places: Sequence[str]) -> None:
        self.client, self.places = client, places
        self.threads: dict[str, int] = {}
        self.rejected: dict[str, str] = {}
        self.heartbeats: dict[str, float] = {}
        self.last_ready: dict[str, float] = {}
        self.hosts: dict[str, str] = {}
        self.memory_limits: dict[str, float] = {}  # bytes
        self.last_poll = 0.0
        check_scheduler(client)
        self._wait(FIRST_WAIT, lambda: bool(self.threads or self.rejected))
        if self.rejected:
            raise ClusterError(next(iter(self.rejected.values())))

    def refresh(self) -> None:
        """Poll again, unless the last poll was a moment ago. Waits until there is a worker."""
        if monotonic() - self.last_poll > POLL_EVERY:
            before = dict(self.rejected)
            self.poll()
            for address in self.rejected.keys() - before.keys():
                log.warning(f"{self.rejected[address]}, so it gets no work")
        if not self.threads:
            log.warning("the cluster has lost all its workers; waiting for one")
            self._wait(LATER_WAIT, lambda: bool(self.threads))

    def poll(self) -> None:
        """Ask the scheduler for its workers, check the new ones, and leave out the silent."""
        scheduler: Any = self.client.scheduler
        states = ask(self.client, scheduler.identity, n_workers=-1)["workers"]
        # The scheduler's clock is not ours: a heartbeat is dated by when we first saw it.
        now, newest = monotonic(), max((s["last_seen"] for s in states.values()), default=0.0)
        for address, state in states.items():
            if state["status"] == "running" and state["last_seen"] != self.heartbeats.get(address):
                self.last_ready[address] = now - (newest - state["last_seen"])
        self.heartbeats = {address: state["last_seen"] for address, state in states.items()}
        self.last_ready = {a: then for a, then in self.last_ready.items() if a in states}
        ready = sorted(a for a, then in self.last_ready.items() if now - then < patience())
        new = [a for a in ready if a not in self.threads and a not in self.rejected]
        faults = worker_faults(self.client, new, self.places)
        self.rejected |= {address: fault for address, fault in faults.items() if fault}
        self.threads = {
            a: states[a]["nthreads"] for a in ready if a not in faults and a not in self.rejected
        }
        self.hosts = {a: states[a]["host"] for a in self.threads}
        self.memory_limits = {a: states[a]["memory_limit"] or inf for a in self.threads}
        self.last_poll = monotonic()

    def threads_beside(self, address: str) -> int:
        """Those of all the workers on this one's machine."""
        return sum(n for a, n in self.threads.items() if self.hosts[a] == self.hosts[address])

    def least_busy(self) -> str:
        """Among equals, one of those on the machine with the most threads."""
        running = ask(self.client, self.client.processing)
        return min(
            sample(list(self.threads), len(self.threads)),
            key=lambda a: (len(running.get(a, ())) / self.threads[a], -self.threads_beside(a)),
        )

    def _wait(self, seconds: float, enough: Callable[[], bool]) -> None:
        deadline = monotonic() + seconds
        self.poll()
        while not enough():
            if monotonic() > deadline:
                address = self.client.scheduler.address
                raise ClusterError(
                    f"the workers at {address} are silent, or paused for want of memory"
                    if self.heartbeats
                    else f"the scheduler at {address} has no workers"
                )
            check()
            sleep(0.1)
            self.poll()


def assign_blocks(
    n_blocks: int, threads: dict[str, int], old: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Consecutive runs of blocks, in order, since that is how the workers' results are joined.

    Their lengths follow the threads. So that few blocks move, workers keep their order from
    the `old` assignment. New ones take the places of the lost, or else evenly spaced places.
    """
    quota = dict.fromkeys(threads, 0)

    def cost(address: str) -> tuple[float, bool]:
        return (quota[address] + 1) / threads[address], quota[address] >= len(old.get(address, ()))

    for _ in range(n_blocks):
        quota[min(quota, key=cost)] += 1
    places = {address: fmean(own) for address, own in old.items()}
    new = [address for address in threads if address not in old]
    vacant = [place for address, place in places.items() if address not in threads]
    extra = len(new) - len(vacant)
    vacant += [n_blocks * (n + 0.5) / extra for n in range(extra)]
    places |= zip(new, vacant, strict=False)
    blocks = iter(range(n_blocks))
    ordered = sorted(threads, key=places.__getitem__)
    return {address: list(islice(blocks, quota[address])) for address in ordered if quota[address]}
