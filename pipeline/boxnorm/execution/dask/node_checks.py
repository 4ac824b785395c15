"""Checks before work: every node runs this very code, and every worker sees the data.

Python's version is compared first, by a message that holds no code: another version's bytecode
crashes the process that runs it.
"""

import hashlib
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import distributed
from distributed import Client

from boxnorm.errors import BoxnormError, ClusterError
from boxnorm.execution.dask.waiting import ask, patience, start_call
from boxnorm.storage.filesystem import is_there
from boxnorm.version import __version__

log = logging.getLogger("boxnorm")


@cache
def source_hash() -> str:
    """Tasks name functions that the nodes import, so two builds of one version do not mix."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def unreachable(places: Sequence[str]) -> str | None:
    """Why this node cannot use one of the places, if so."""
    try:
        return next((f"cannot see {place}" for place in places if not is_there(place)), None)
    except BoxnormError as error:
        return f"fails: {error}"


def node_check(places: Sequence[str]) -> Callable[[], Awaitable[str | None]]:
    """A function that says what is wrong with the node that it runs on, if anything.

    As a closure it is sent with its code, and so runs even where boxnorm is missing.
    """
    version, source = __version__, source_hash()

    async def check_node() -> str | None:
        import asyncio
        import platform

        def fault() -> str | None:
            try:
                from boxnorm.version import __version__ as theirs
            except ImportError:
                return "does not have boxnorm installed"
            if theirs != version:
                return f"has boxnorm {theirs}, and this machine has {version}"
            from boxnorm.execution.dask import node_checks

            if node_checks.source_hash() != source:
                return f"has another build of boxnorm {version} than this machine"
            return node_checks.unreachable(places)

        found = await asyncio.to_thread(fault)
        return found and f"on {platform.node()} {found}"

    return check_node


def compare_versions(node: str, packages: dict[str, str]) -> str | None:
    """Why a node with these packages must get no code. Another Dask often works, and is noted."""
    ours, theirs = "{}.{}".format(*sys.version_info), ".".join(packages["python"].split(".")[:2])
    if theirs != ours:
        return f"has Python {theirs}, and this machine has {ours}; they must be the same"
    if (dask := packages["distributed"]) != distributed.__version__:
        log.warning(f"{node} has Dask {dask}, and this machine has {distributed.__version__}")
    return None


def check_scheduler(client: Client) -> None:
    scheduler: Any = client.scheduler
    fault = compare_versions("the scheduler", ask(client, scheduler.versions)["packages"])
    if fault := fault or ask(client, client.run_on_scheduler, node_check([])):
        raise ClusterError(f"the scheduler {fault}")


def worker_faults(client: Client, workers: Sequence[str], places: Sequence[str]) -> dict[str, str]:
    """Of those that cannot do the work, why not. One that does not answer has an empty reason."""
    scheduler: Any = client.scheduler

    async def fault_of(address: str) -> str | None:
        versions = await scheduler.broadcast(msg={"op": "versions"}, workers=[address])
        if fault := compare_versions("a worker", versions[address]["packages"]):
            return fault
        return (await client.run(node_check(places), workers=[address]))[address]

    asked = {address: start_call(client, fault_of, address) for address in workers}
    faults = {}
    for address, answer in asked.items():
        try:
            if fault := answer.result(patience()):
                faults[address] = f"the worker {address} {fault}"
        except (OSError, KeyError):
            faults[address] = ""
    return faults
