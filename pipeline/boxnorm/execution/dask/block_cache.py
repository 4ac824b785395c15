"""The shards that one worker keeps between rounds, held within its memory limit.

Dask cannot spill them, since it does not know of them. When they outgrow their budget, those that
can be made again are dropped: the latest made first, which are the cheapest, and last of all the
cells, which are then read from the store again in every round.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, is_dataclass
from threading import Lock

import numpy as np
import psutil

from boxnorm.execution.base import Sharded
from boxnorm.execution.dask.allocator import trim

# Shares of the memory limit. The rest is for the block at hand: Dask pauses a worker at 0.8.
LOW_MARK, HIGH_MARK = 0.62, 0.7


@dataclass
class Session:
    """One driver's shards. `sizes` has the bytes of each, by key and then block."""

    handles: dict[int, Sharded] = field(default_factory=dict)
    sizes: dict[int, dict[int, int]] = field(default_factory=dict)
    busy: Lock = field(default_factory=Lock)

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
    """`limit` is the process's, in bytes, if it has one. Change the sessions under the `lock`."""

    def __init__(self, limit: int | None) -> None:
        self.limit, self.budget, self.lock = limit, 0.0, Lock()
        self.sessions: dict[Hashable, Session] = {}
        self.process = psutil.Process()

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

    def _used(self) -> int:
        return int(self.process.memory_info().rss)


def memory_of(shard: object) -> Iterator[np.ndarray]:
    """The arrays that own a shard's memory."""
    if isinstance(shard, np.ndarray):
        yield from memory_of(shard.base) if isinstance(shard.base, np.ndarray) else [shard]
    elif is_dataclass(shard) or isinstance(shard, tuple):
        for part in shard if isinstance(shard, tuple) else vars(shard).values():
            yield from memory_of(part)
