"""The pieces that one worker keeps between rounds, held within its memory limit.

Dask cannot spill them, since it does not know of them. When they outgrow their budget, those that
can be made again are dropped: the latest made first, which are the cheapest, and last of all the
cells, which are then read from the store again in every round.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from threading import Lock
from typing import Any

import numpy as np
import psutil

from boxnorm.execution.base import Sharded
from boxnorm.execution.dask.allocator import trim

# Shares of the memory limit. The rest is for the block at hand: Dask pauses a worker at 0.8.
COMFORTABLE, CROWDED = 0.62, 0.7


@dataclass
class Session:
    """One driver's pieces. `sizes` has the bytes of each, by key and then block."""

    handles: dict[int, Sharded] = field(default_factory=dict)
    sizes: dict[int, dict[int, int]] = field(default_factory=dict)
    busy: Lock = field(default_factory=Lock)

    def held(self) -> int:
        return sum(sum(sizes.values()) for sizes in self.sizes.values())

    def measure(self, block: int) -> None:
        """An array that several pieces share counts for the earliest."""
        seen: set[int] = set()
        for key, handle in sorted(self.handles.items()):
            sizes = self.sizes.setdefault(key, {})
            sizes.pop(block, None)  # so that the latest used comes last
            if (piece := handle.pieces.get(block)) is not None:
                own = {id(a): a.nbytes for a in memory_of(piece) if id(a) not in seen}
                sizes[block] = sum(own.values())
                seen.update(own)

    def drop_one(self) -> int | None:
        """Drops a piece that can be made again, and returns its size.

        Rounds go through the blocks in order, so the latest used is the last to be needed again.
        """
        for key in sorted(self.sizes, reverse=True):
            if self.sizes[key] and self.handles[key].recipe:
                block, size = self.sizes[key].popitem()
                self.handles[key].pieces.pop(block, None)
                return size
        return None


class BlockCache:
    """`limit` is the process's, in bytes, if it has one. Change the sessions under the `lock`."""

    def __init__(self, limit: int | None) -> None:
        self.limit, self.budget, self.lock = limit, 0.0, Lock()
        self.sessions: dict[Any, Session] = {}
        self.process = psutil.Process()

    def make_room(self, session: Session, block: int) -> None:
        """After work on a block. The session that holds the most gives way first."""
        if not self.limit:
            return
        with self.lock:
            session.measure(block)
            held = {name: one.held() for name, one in self.sessions.items()}
            # The budget follows what the process really uses, since imports, drivers and other
            # people's tasks need room too. Between the two marks, freed memory awaits reuse.
            if crowded := self._used() > CROWDED * self.limit:
                trim()
            if (room := COMFORTABLE * self.limit - self._used()) > 0 or crowded:
                self.budget = sum(held.values()) + room
            excess = sum(held.values()) - self.budget
            while excess > 0 and held:
                largest = max(held, key=held.__getitem__)
                if (size := self.sessions[largest].drop_one()) is None:
                    del held[largest]
                else:
                    held[largest] -= size
                    excess -= size
            if crowded:
                trim()

    def _used(self) -> int:
        return int(self.process.memory_info().rss)


def memory_of(piece: Any) -> Iterator[np.ndarray]:
    """The arrays that own a piece's memory."""
    if isinstance(piece, np.ndarray):
        yield from memory_of(piece.base) if isinstance(piece.base, np.ndarray) else [piece]
    elif is_dataclass(piece) or isinstance(piece, tuple):
        for part in piece if isinstance(piece, tuple) else vars(piece).values():
            yield from memory_of(part)
