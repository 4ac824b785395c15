"""The shards that one worker keeps between rounds, held within its memory limit.

Dask cannot spill them, since it does not know of them. When they outgrow their budget, those that
can be made again are dropped: the latest made first, which are the cheapest, and last of all the
cells, which are then read from the store again in every round.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import is_dataclass
from threading import Lock, Thread
from time import sleep

import numpy as np
import psutil
from distributed import Worker

from boxnorm.execution.base import Sharded
from boxnorm.execution.dask.allocator import reuse_memory, trim

# Shares of the memory limit. The rest is for the block at hand: Dask pauses a worker at 0.8.
LOW_MARK, HIGH_MARK = 0.62, 0.7
CLEAN_EVERY = 0.5  # seconds


class Session:
    """One driver's shards. A handle is made when its key is first used."""

    def __init__(self) -> None:
        self.handles: dict[int, Sharded] = defaultdict(Sharded)
        self.sizes: dict[int, dict[int, int]] = {}  # each shard's bytes, by key and then block
        self.busy = Lock()

    def held(self) -> int:
        return sum(sum(sizes.values()) for sizes in self.sizes.values())

    def measure(self, block: int) -> None:
        """Record the sizes of a block's shards. A shared array counts for the earliest shard."""
        seen: set[int] = set()
        for key, handle in sorted(self.handles.items()):
            sizes = self.sizes.setdefault(key, {})
            sizes.pop(block, None)  # so that the latest used comes last
            if (shard := handle.shards.get(block)) is not None:
                own = {id(a): a.nbytes for a in memory_of(shard) if id(a) not in seen}
                sizes[block] = sum(own.values())
                seen.update(own)

    def drop_one(self) -> int | None:
        """Drops a shard that can be made again, and returns its size.

        Rounds go through the blocks in order, so the latest used is the last to be needed again.
        """
        for key in sorted(self.sizes, reverse=True):
            if self.sizes[key] and self.handles[key].derivation:
                block, size = self.sizes[key].popitem()
                self.handles[key].shards.pop(block, None)
                return size
        return None


class BlockCache:
    """A worker's sessions, by the keys of their leases. Change them under the `lock`."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.limit = worker, worker.memory_manager.memory_limit  # bytes, or None
        self.budget, self.lock, self.process = 0.0, Lock(), psutil.Process()
        self.sessions: dict[Hashable, Session] = {}
        reuse_memory()
        Thread(target=self._drop_ended_sessions, name="boxnorm-cleanup", daemon=True).start()

    def session(self, lease_key: Hashable) -> Session:
        with self.lock:
            return self.sessions.setdefault(lease_key, Session())

    def make_room(self, session: Session, block: int) -> None:
        """After work on a block, drop shards down to the budget: the largest session's first."""
        if not self.limit:
            return
        with self.lock:
            session.measure(block)
            held = {name: one.held() for name, one in self.sessions.items()}
            # The budget follows what the process really uses, since imports, drivers and other
            # people's tasks need room too. Between the two marks, freed memory awaits reuse.
            if is_high := self._used() > HIGH_MARK * self.limit:
                trim()
            if (room := LOW_MARK * self.limit - self._used()) > 0 or is_high:
                self.budget = sum(held.values()) + room
            excess = sum(held.values()) - self.budget
            while excess > 0 and held:
                largest = max(held, key=held.__getitem__)
                if (size := self.sessions[largest].drop_one()) is None:
                    del held[largest]
                else:
                    held[largest] -= size
                    excess -= size
            if is_high:
                trim()

    def _drop_ended_sessions(self) -> None:
        while True:
            sleep(CLEAN_EVERY)
            with self.lock:
                # A released lease stays among the tasks for as long as any round's result does.
                ended = [key for key in self.sessions if key not in self.worker.data]
                for key in ended:
                    del self.sessions[key]
            if ended or self.worker.status.name == "paused":
                trim()

    def _used(self) -> int:
        return int(self.process.memory_info().rss)


def memory_of(shard: object) -> Iterator[np.ndarray]:
    """The arrays that own a shard's memory."""
    if isinstance(shard, np.ndarray):
        yield from memory_of(shard.base) if isinstance(shard.base, np.ndarray) else [shard]
    elif is_dataclass(shard) or isinstance(shard, tuple):
        for part in shard if isinstance(shard, tuple) else vars(shard).values():
            yield from memory_of(part)
