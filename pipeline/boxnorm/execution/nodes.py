"""Checks before work: every node runs this very code, and every worker sees the data."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from distributed import Client

from boxnorm.data.places import is_there
from boxnorm.errors import BoxnormError, ClusterError
from boxnorm.execution.waiting import patience, started, waited
from boxnorm.version import __version__


@cache
def source_hash() -> str:
    """Tasks name functions that the nodes import, so two builds of one version do not mix."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def unseen(places: Sequence[str]) -> str | None:
    try:
        return next((f"cannot see {place}" for place in places if not is_there(place)), None)
    except BoxnormError as error:
        return f"fails: {error}"


def examiner(places: Sequence[str]) -> Any:
    """A function that finds fault with the node that it runs on. As a closure it travels whole,
    and so runs even where boxnorm is missing."""
    version, source = __version__, source_hash()

    async def examine() -> str | None:
        import asyncio
        import platform

        def fault() -> str | None:
            try:
                from boxnorm.version import __version__ as theirs
            except ImportError:
                return "does not have boxnorm installed"
            if theirs != version:
                return f"has boxnorm {theirs}, and this machine has {version}"
            from boxnorm.execution import nodes

            if nodes.source_hash() != source:
                return f"has another build of boxnorm {version} than this machine"
            return nodes.unseen(places)

        found = await asyncio.to_thread(fault)
        return found and f"on {platform.node()} {found}"

    return examine


def check_scheduler(client: Client) -> None:
    if fault := waited(client, client.run_on_scheduler, examiner([])):
        raise ClusterError(f"the scheduler {fault}")


def worker_faults(client: Client, workers: Sequence[str], places: Sequence[str]) -> dict[str, str]:
    """Of those that cannot do the work, why not. One that does not answer has an empty reason."""
    asked = {
        address: started(client, client.run, examiner(places), workers=[address])
        for address in workers
    }
    faults = {}
    for address, answer in asked.items():
        try:
            if fault := answer.result(patience())[address]:
                faults[address] = f"the worker {address} {fault}"
        except (OSError, KeyError):
            faults[address] = ""
    return faults
