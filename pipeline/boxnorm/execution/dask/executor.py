"""Blocks on the workers of a Dask cluster.

A round is one self-contained task per worker, because a task costs milliseconds and a chain of
futures would keep every round's arguments alive. Pieces stay in the worker's own memory between
rounds (`execution.worker`). The driver remembers what it has sent where, and sends a piece's recipe
along with the first task that needs it.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, repeat
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError

from boxnorm.errors import BoxnormError, ClusterError
from boxnorm.execution.base import (
    Call,
    Executor,
    R,
    Sharded,
    StateLost,
    T,
    add_up,
    count_blocks,
    identity,
    share_out,
)
from boxnorm.execution.dask import worker
from boxnorm.execution.dask.connect import connect
from boxnorm.execution.dask.waiting import LOOK_EVERY, check_connection, finished, started
from boxnorm.execution.dask.worker import Key, Orders, Packed, Sealed
from boxnorm.execution.dask.worker_pool import WorkerPool, deal
from boxnorm.execution.stopping import check
from boxnorm.execution.threads import Threads

log = logging.getLogger("boxnorm")

# Sending the short factor as an argument is faster than scattering it.
warnings.filterwarnings("ignore", "Sending large graph")

FAN = 8  # the most workers that the driver, or any one worker, sends a factor to
ATTEMPTS = 4  # at one round
URGENT = 10  # the priority of a round, which many others wait for, over a sweep's long tasks


class WorkerLost(Exception):
    """A round cannot be finished by the workers that it was given to."""


@contextmanager
def on_cluster(
    client: Client | str, threads: Threads, places: Sequence[str]
) -> Iterator["Cluster"]:
    with ExitStack() as stack:
        connected = stack.enter_context(connect(client)) if isinstance(client, str) else client
        cluster = Cluster(connected, threads, WorkerPool(connected, places))
        stack.callback(cluster.close)
        yield cluster


class Cluster(Executor):
    def __init__(self, client: Client, threads: Threads, roster: WorkerPool) -> None:
        self.client, self.threads, self.roster = client, threads, roster
        self.slots, self.local_slots = sum(roster.threads.values()), threads.slots
        # The scheduler keeps a record of every group of tasks for good, so all ours are in one.
        self.keys = zip(repeat(f"boxnorm-{uuid4().hex}"), count())
        self.handles: WeakValueDictionary[int, Sharded] = WeakValueDictionary()
        self.hands: dict[str, list[int]] = {}  # each worker's blocks
        self.dealt: tuple[int, dict[str, int]] | None = None  # how many blocks, and among whom
        self.leases: dict[str, Future] = {}
        self.sent: set[int] = (
            set()
        )  # the handles whose recipes or scattered pieces the workers have
        self.whole: set[int] = set()  # the handles without a recipe that have all their pieces

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kept: Sharded | None) -> Any:
        for _ in range(ATTEMPTS):
            check()
            try:
                self._deal(count_blocks(args))
                return self._round(function, args, kept)
            except WorkerLost:
                self.sent, self.whole = set(), set()
                self.roster.look()
        raise ClusterError("the cluster keeps losing workers, which may be short of memory")

    def local(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self.threads.local(function, items)

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """A thread gets its next item when it is free, so other jobs' tasks get their turn, and an
        item whose worker is lost goes to another."""
        todo, losses = list(range(len(items)))[::-1], [0] * len(items)
        running: dict[int, tuple[str, Future, Any]] = {}
        woken: SimpleQueue[Any] = SimpleQueue()
        try:
            while todo or running:
                check()
                self.roster.refresh()
                busy = [address for address, _, _ in running.values()]
                for address, threads in self.roster.threads.items():
                    for _ in range(min(threads - busy.count(address), len(todo))):
                        item = Sealed(items[number := todo.pop()])
                        future = self._submit(address, worker.run_alone, function, item, priority=0)
                        running[number] = address, future, self._fetch([future])
                        running[number][2].add_done_callback(woken.put)
                with suppress(Empty):
                    woken.get(timeout=LOOK_EVERY)
                for number, (address, _, call) in list(running.items()):
                    if call.done() or address not in self.roster.threads:
                        try:
                            yield self._outcome([address], running.pop(number)[2])[0]
                        except WorkerLost:
                            todo.append(number)
                            losses[number] += 1
                if max(losses) >= ATTEMPTS:
                    raise ClusterError(
                        "a task keeps losing its workers, which may be short of memory"
                    )
        finally:
            for _, future, call in running.values():
                call.cancel()
                future.release()

    def close(self) -> None:
        for lease in self.leases.values():
            lease.release()

    def _deal(self, n_blocks: int) -> None:
        """Follow the roster. A worker that stays hands its pieces over to one that joins."""
        self.roster.refresh()
        if self.dealt == (n_blocks, self.roster.threads):
            return
        threads, old = self.roster.threads, self.hands
        if self.dealt and self.dealt[1] != threads:
            log.info(f"the cluster has changed, and now has {len(threads)} worker(s)")
        if old.keys() - threads.keys():
            self.whole.clear()
        self.hands, self.dealt = deal(n_blocks, threads, old), (n_blocks, threads)
        self.sent.clear()
        leases = {a: self.leases[a] for a in old if a in threads}
        leases |= {a: self._submit(a, worker.lease) for a in self.hands if a not in leases}
        self.leases = {address: leases[address] for address in self.hands}
        for source in old.keys() & threads.keys():
            for target, hand in self.hands.items():
                if target != source and (moved := sorted({*hand} & {*old[source]})):
                    given = self._submit(source, worker.give, leases[source], moved)
                    taken = self._submit(target, worker.take, leases[target], given)
                    self._outcome([source, target], self._fetch([taken]))

    def _round(self, function: Callable[..., Any], args: tuple[Any, ...], kept: Any) -> Any:
        unsent = self._unsent(args)
        if kept is not None:
            self.handles[kept.key] = kept
        live, latest = set(self.handles), Sharded(0).key
        recipes = {key: by_reference(one.recipe) for key, one in unsent.items() if one.recipe}
        orders = Orders(by_reference((function, args)), kept and kept.key, recipes, live, latest)

        def on_worker(address: str, common: Sealed | Future) -> Future:
            blocks = self.hands[address]
            scattered = {k: {b: h.pieces[b] for b in blocks} for k, h in unsent.items() if h.pieces}
            own = Sealed((blocks, scattered))
            return self._submit(address, worker.run, self.leases[address], common, own)

        futures = self._tree(list(self.hands), Sealed(orders), on_worker)
        results = self._outcome(list(self.hands), self._fetch(futures))
        self.sent = (self.sent & live) | set(unsent)
        self.whole = (self.whole & live) | ({kept.key} if kept else set())
        return add_up(results)

    def _tree(
        self, addresses: list[str], common: Sealed | Future, task: Callable[[str, Any], Future]
    ) -> list[Future]:
        """Among many workers, a few pass the orders on and add up the results of the others."""
        if len(addresses) <= FAN:
            return [task(address, common) for address in addresses]
        sums = []
        for group in share_out(addresses, min(FAN, -(-len(addresses) // FAN))):
            relayed = self._submit(group[0], identity, common)
            sums.append(self._submit(group[0], worker.add, *self._tree(group, relayed, task)))
        return sums

    def _unsent(self, args: tuple[Any, ...]) -> dict[int, Sharded]:
        """The handles among the arguments, and in their recipes, that the workers still lack."""
        unsent = {}
        for arg in args:
            if isinstance(arg, Sharded) and arg.key not in self.sent and arg.key not in self.whole:
                if not (arg.recipe or arg.pieces):
                    raise StateLost
                self.handles[arg.key] = unsent[arg.key] = arg
                unsent |= self._unsent(arg.recipe[1] if arg.recipe else ())
        return unsent

    def _submit(self, address: str, function: Any, *args: Any, priority: int = URGENT) -> Future:
        check_connection(self.client)
        key = next(self.keys)
        return self.client.submit(function, *args, key=key, workers=[address], priority=priority)

    def _fetch(self, futures: list[Future]) -> Any:
        return started(self.client, self.client.gather, futures)

    def _outcome(self, addresses: list[str], call: Any) -> list[Any]:
        """A task pinned to a lost worker waits for ever, so look at the workers while waiting."""

        def all_there() -> None:
            self.roster.look()
            if not self.roster.threads.keys() >= set(addresses):
                raise WorkerLost

        try:
            results: list[Any] = finished(self.client, call, all_there)
        except KilledWorker:
            raise WorkerLost from None
        except FutureCancelledError as error:
            raise ClusterError(f"the cluster cancelled the work: {error.reason}") from None
        for result in results:
            if isinstance(result, StateLost | BoxnormError):
                raise WorkerLost if isinstance(result, StateLost) else result
        return results


def by_reference(call: Call) -> Call:
    function, args = call
    return function, tuple(Key(a.key) if isinstance(a, Sharded) else Packed.of(a) for a in args)
