"""Blocks on the workers of a Dask cluster.

A round is one self-contained task per worker, because a task costs milliseconds and a chain of
futures would keep every round's arguments alive. Shards stay in the worker's own memory between
rounds (`worker.py`). The driver remembers what it has sent, and sends a shard's derivation along
with the first task that needs it.
"""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from math import inf
from queue import Empty, SimpleQueue
from typing import Any, cast
from uuid import uuid4
from weakref import WeakValueDictionary

from dask.utils import funcname
from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError

from boxnorm.errors import BoxnormError, ClusterError
from boxnorm.execution.base import (
    Call,
    Executor,
    R,
    Send,
    Sharded,
    StateLost,
    T,
    add_up,
    count_blocks,
    identity,
    split_evenly,
)
from boxnorm.execution.dask import worker
from boxnorm.execution.dask.messages import Inbox, messages_after, run_sending
from boxnorm.execution.dask.waiting import (
    LOSING_WORKERS,
    POLL_EVERY,
    PendingCall,
    check_connection,
    result_of,
    start_call,
)
from boxnorm.execution.dask.worker import Key, Opaque, Packed, RoundRequest
from boxnorm.execution.dask.worker_pool import WorkerPool, assign_blocks
from boxnorm.execution.stopping import check
from boxnorm.settings.fields import whole

log = logging.getLogger("boxnorm")

# Sending the short factor as an argument is faster than scattering it.
warnings.filterwarnings("ignore", "Sending large graph")

FAN = 8  # the most workers that the driver, or any one worker, sends a factor to
ATTEMPTS = 4  # at one round
URGENT = 10  # the priority of a round, which many others wait for, over a sweep's long tasks

# For a fit as one task:
ROUNDS_IN_CELLS = 1_200_000  # one thread fits this many cells in the time that rounds take to send
MOST_CELLS = 8_000_000  # unless BOXNORM_ONE_TASK_CELLS says otherwise
BYTES_PER_CELL, BYTES_OF_LIBRARIES = 300, 600e6


class WorkerLost(Exception):
    """A round cannot be finished by the workers that it was given to."""


class Cluster(Executor):
    """Its workers have to see the `places`. The driver keeps `n_threads` for its own work."""

    def __init__(self, client: Client, n_threads: int, places: Sequence[str]) -> None:
        super().__init__(n_threads)
        self.client, self.workers = client, WorkerPool(client, places)
        self.slots = sum(self.workers.threads.values())
        self.token, self.numbers = uuid4().hex, count()
        self.groups: dict[str, Future] = {}  # an empty task in each group of tasks, by its name
        self.handles: WeakValueDictionary[int, Sharded] = WeakValueDictionary()
        self.assignment: dict[str, list[int]] = {}  # each worker's blocks
        self.assigned_for: tuple[int, dict[str, int]] | None = None  # the block count and threads
        self.leases: dict[str, Future] = {}
        # The keys of the handles whose derivations or scattered shards the workers have,
        self.sent: set[int] = set()
        # and of those from `update` that have lost none of their shards.
        self.intact: set[int] = set()

    def run(self, call: Call, kept: Sharded | None) -> Any:
        for _ in range(ATTEMPTS):
            check()
            try:
                self._reassign(count_blocks(call[1]))
                return self._round(call, kept)
            except WorkerLost:
                self.sent, self.intact = set(), set()
                self.workers.poll()
        raise ClusterError("the cluster keeps losing workers, which may be short of memory")

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """A thread gets its next item when it is free, so other jobs' tasks get their turn, and an
        item whose worker is lost goes to another."""
        todo, losses = list(range(len(items)))[::-1], [0] * len(items)
        running: dict[int, tuple[str, Future, PendingCall]] = {}
        woken: SimpleQueue[PendingCall] = SimpleQueue()
        try:
            while todo or running:
                check()
                self.workers.refresh()
                busy = [address for address, _, _ in running.values()]
                for address, threads in self.workers.threads.items():
                    for _ in range(min(threads - busy.count(address), len(todo))):
                        item = Opaque(items[number := todo.pop()])
                        future = self._submit(
                            address, worker.run_item, function, item, like=function, priority=0
                        )
                        running[number] = address, future, self._fetch([future])
                        running[number][2].add_done_callback(woken.put)
                with suppress(Empty):
                    woken.get(timeout=POLL_EVERY)
                for number, (address, _, pending) in list(running.items()):
                    if pending.done() or address not in self.workers.threads:
                        try:
                            yield self._results([address], running.pop(number)[2])[0]
                        except WorkerLost:
                            todo.append(number)
                            losses[number] += 1
                if max(losses) >= ATTEMPTS:
                    raise ClusterError(LOSING_WORKERS)
        finally:
            for _, future, pending in running.values():
                pending.cancel()
                future.release()

    @property
    def cells_for_one_task(self) -> int:
        """It must fit in a worker's memory, and lose less by the other machines' idleness than it
        gains by sending no rounds."""
        given = os.environ.get("BOXNORM_ONE_TASK_CELLS", MOST_CELLS)
        memory = min(self.workers.memory_limits.values()) - BYTES_OF_LIBRARIES
        threads = min(map(self.workers.threads_beside, self.workers.threads))
        slower = 1 / threads - 1 / self.slots
        most = whole(0).check("BOXNORM_ONE_TASK_CELLS", given), memory / BYTES_PER_CELL
        return int(min(*most, ROUNDS_IN_CELLS / slower if slower > 0 else inf))

    def as_one_task(
        self, function: Callable[[T, int, Send], R], item: T, receive: Callable[[Any], None]
    ) -> R:
        """It has as many threads as the cluster's workers on that machine have together."""
        self.workers.refresh()
        address, inbox = self.workers.least_busy(), Inbox(receive)
        args = function, Opaque(item), self.workers.threads_beside(address)
        future = self._submit(address, run_sending, *args, like=function, priority=0)

        def ask_for_messages() -> PendingCall:
            asked = messages_after, future.key, inbox.latest
            return start_call(self.client, self.client.run, *asked, workers=[address])

        answer = ask_for_messages()

        def take_messages() -> None:
            nonlocal answer
            if answer.done():
                if not answer.exception():  # a lost worker is noticed apart
                    inbox.take(answer.result()[address].value)
                answer = ask_for_messages()

        try:
            [(result, messages)] = self._results([address], self._fetch([future]), take_messages)
        except WorkerLost:
            raise StateLost from None
        finally:
            answer.cancel()
            future.release()
        inbox.take(messages)
        if isinstance(result, BoxnormError):
            raise result
        return cast(R, result)

    def close(self) -> None:
        for future in (*self.leases.values(), *self.groups.values()):
            future.release()
        super().close()

    def _reassign(self, n_blocks: int) -> None:
        """Share the blocks among the present workers. Shards move with their blocks."""
        self.workers.refresh()
        if self.assigned_for == (n_blocks, self.workers.threads):
            return
        threads, old = self.workers.threads, self.assignment
        if self.assigned_for and self.assigned_for[1] != threads:
            log.info(f"the cluster has changed, and now has {len(threads)} worker(s)")
        if old.keys() - threads.keys():
            self.intact.clear()
        self.assignment = assign_blocks(n_blocks, threads, old)
        self.assigned_for = n_blocks, threads
        self.sent.clear()
        leases = {a: self.leases[a] for a in old if a in threads}
        leases |= {a: self._submit(a, worker.lease) for a in self.assignment if a not in leases}
        self.leases = {address: leases[address] for address in self.assignment}
        for source in old.keys() & threads.keys():
            for target, blocks in self.assignment.items():
                if target != source and (moved := sorted({*blocks} & {*old[source]})):
                    shards = self._submit(source, worker.remove_shards, leases[source], moved)
                    added = self._submit(target, worker.add_shards, leases[target], shards)
                    self._results([source, target], self._fetch([added]))

    def _round(self, call: Call, kept: Sharded | None) -> Any:
        """One task on each worker, with whatever the call needs that has not been sent yet."""
        unsent, keep_as = self._unsent(call), kept.key if kept else None
        if kept is not None:
            self.handles[kept.key] = kept
        live, latest = set(self.handles), Sharded().key
        derivations = {k: by_reference(h.derivation) for k, h in unsent.items() if h.derivation}
        request = RoundRequest(by_reference(call), keep_as, derivations, live, latest)

        def on_worker(address: str, common: Opaque | Future) -> Future:
            blocks = self.assignment[address]
            scattered = {k: {b: h.shards[b] for b in blocks} for k, h in unsent.items() if h.shards}
            own = Opaque((blocks, scattered))
            return self._submit(
                address, worker.run, self.leases[address], common, own, like=call[0]
            )

        futures = self._tree(list(self.assignment), Opaque(request), on_worker)
        results = self._results(list(self.assignment), self._fetch(futures))
        self.sent = (self.sent & live) | set(unsent)
        self.intact = (self.intact & live) | ({kept.key} if kept else set())
        return add_up(results)

    def _tree(
        self, addresses: list[str], common: Opaque | Future, task: Callable[..., Future]
    ) -> list[Future]:
        """Among many workers, a few pass the request on and add up the results of the others."""
        if len(addresses) <= FAN:
            return [task(address, common) for address in addresses]
        sums = []
        for group in split_evenly(addresses, min(FAN, -(-len(addresses) // FAN))):
            relayed = self._submit(group[0], identity, common)
            results = self._tree(group, relayed, task)
            sums.append(self._submit(group[0], worker.add_results, *results))
        return sums

    def _unsent(self, call: Call) -> dict[int, Sharded]:
        """The handles among the arguments, and in their derivations, that the workers lack."""
        unsent = {}
        for arg in call[1]:
            if isinstance(arg, Sharded) and arg.key not in self.sent and arg.key not in self.intact:
                if not (arg.derivation or arg.shards):
                    raise StateLost
                self.handles[arg.key] = unsent[arg.key] = arg
                unsent |= self._unsent(arg.derivation) if arg.derivation else {}
        return unsent

    def _submit(
        self,
        address: str,
        function: Callable[..., Any],
        *args: Any,
        like: Callable[..., Any] | None = None,
        priority: int = URGENT,
    ) -> Future:
        """The task is named after the function that it is `like`, or else its own.

        Tasks of one name form a group. The scheduler keeps a record for good of each group that
        ends, so an empty task keeps each of ours from ending with every round.
        """
        check_connection(self.client)
        group = f"{task_name(like or function)}-{self.token}"
        if group not in self.groups:
            first = group, next(self.numbers)
            self.groups[group] = self.client.submit(bool, key=first, priority=priority)
        key = group, next(self.numbers)
        return self.client.submit(function, *args, key=key, workers=[address], priority=priority)

    def _fetch(self, futures: list[Future]) -> PendingCall:
        return start_call(self.client, self.client.gather, futures)

    def _results(
        self, addresses: list[str], pending: PendingCall, meanwhile: Callable[[], object] = bool
    ) -> list[Any]:
        """A task pinned to a lost worker waits for ever, so look at the workers while waiting."""

        def all_there() -> None:
            meanwhile()
            self.workers.poll()
            if not self.workers.threads.keys() >= set(addresses):
                raise WorkerLost

        try:
            results: list[Any] = result_of(self.client, pending, all_there)
        except KilledWorker:
            raise WorkerLost from None
        except FutureCancelledError as error:
            raise ClusterError(f"the cluster cancelled the work: {error.reason}") from None
        for result in results:
            if isinstance(result, StateLost | BoxnormError):
                raise WorkerLost if isinstance(result, StateLost) else result
        return results


def task_name(function: Callable[..., Any]) -> str:
    """As the dashboard shows it. Dask cuts a name at its first word that is not all letters."""
    return "-".join(["boxnorm", *re.findall("[a-zA-Z]+", funcname(function))])


def by_reference(call: Call) -> Call:
    """The call as it travels: with keys in place of handles, and large factors packed."""
    function, args = call
    return function, tuple(Key(a.key) if isinstance(a, Sharded) else Packed.of(a) for a in args)
