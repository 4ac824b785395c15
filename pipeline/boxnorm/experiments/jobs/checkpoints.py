"""A job's checkpoints: numbered archives, of which the last whole one counts."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from boxnorm.fitting.listeners import Progress
from boxnorm.search.choice import Choice
from boxnorm.search.trials import Trial
from boxnorm.solver import Round
from boxnorm.solver.optimizer import Outline
from boxnorm.storage.archive import Archive, ArchiveWriter, writing
from boxnorm.storage.filesystem import entries, is_there, remove

Write = Callable[[ArchiveWriter], None]

KEPT = 2  # so that none vanishes under a driver that is just starting


def save(folder: Path, write: Write) -> None:
    earlier = entries(folder)
    number = int(earlier[-1].name) + 1 if earlier else 1
    with writing(folder / f"{number:06d}", "checkpoint") as writer:
        write(writer)
    for old in earlier[: 1 - KEPT]:
        remove(old)


def latest(folder: Path) -> Archive | None:
    whole = [one for one in entries(folder) if is_there(one / "zarr.json")]
    return Archive.open(whole[-1], "checkpoint") if whole else None


def write_progress(progress: Progress, writer: ArchiveWriter) -> None:
    writer.facts |= asdict(replace(progress, trials=(), starts=()))
    del writer.facts["trials"]
    writer.facts["outcomes"] = [
        {"trial": trial.stored(), "position": trial.position, "spectrum": trial.spectrum}
        for trial in progress.trials
    ]
    writer.facts["starts"] = [start.mean for start in progress.starts]
    for fold, start in enumerate(progress.starts):
        writer.write(f"starts/{fold}/spectrum", start.spectrum)
        writer.write(f"starts/{fold}/directions", start.directions)


def read_progress(archive: Archive, choice_type: type[Choice]) -> Progress:
    facts, read = archive.facts, archive.read

    def trial(outcome: dict[str, Any]) -> Trial:
        searched = {name: outcome[name] for name in ("position", "spectrum")}
        return Trial.restored(outcome["trial"] | searched, choice_type)

    starts = [
        Outline(read(f"starts/{fold}/spectrum"), read(f"starts/{fold}/directions"), mean)
        for fold, mean in enumerate(facts["starts"])
    ]
    return Progress(
        facts["seed"],
        facts["seconds"],
        tuple(map(trial, facts["outcomes"])),
        facts["choice"] and choice_type(**facts["choice"]),
        facts["validation"],
        tuple(Round(**record) for record in facts["rounds"]),
        tuple(starts),
    )
