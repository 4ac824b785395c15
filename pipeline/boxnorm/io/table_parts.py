"""One table, written by many workers.

Each writes its parts into a hidden folder beside the file, and one then joins them in order. Only
a single file can appear in one step on an object store, which cannot rename a folder.
"""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.ipc

from boxnorm.data.parallel import Workers, ahead
from boxnorm.errors import StorageError
from boxnorm.io.writers import write_tables
from boxnorm.storage.atomic import replace_file
from boxnorm.storage.filesystem import Place, is_there, located, read_whole, remove

MARKER = "draft"  # a file that tells a worker that it sees the driver's folder

Part = tuple[pa.Table, int]  # some lines, and how many of them have an unknown id
Finish = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class Draft:
    """The parts of the file `out`. `mark` tells this draft from those of other writers."""

    out: str
    mark: str

    @property
    def folder(self) -> Path:
        out = located(self.out)
        return out.parent / f".{out.name}.{self.mark}.parts"

    def remove(self) -> None:
        with suppress(StorageError):
            remove(self.folder)

    def write(
        self,
        parts: Sequence[Callable[[], Part]],
        workers: Workers,
        finish: Finish | None = None,
        say: Callable[[str], None] = lambda text: None,
    ) -> tuple[int, int]:
        """Returns the number of lines, and of those with an unknown id. `finish` adds to each part
        as it is joined."""
        schemas, n_unknown = [], 0
        try:
            replace_file(self.folder / MARKER, b"")
            for schema, unknown in workers.each(score, [(self, *one) for one in enumerate(parts)]):
                schemas.append(schema)
                n_unknown += unknown
                say(f"written {len(schemas):,} of {len(parts):,} parts")
            say("joining the parts")
            (n_lines,) = workers.each(join, [(self, len(parts), common(schemas), finish)])
        finally:
            self.remove()
        return n_lines, n_unknown


def score(task: tuple[Draft, int, Callable[[], Part]]) -> tuple[pa.Schema, int]:
    """Work out a part, and write it. Doing so twice is harmless."""
    draft, number, compute = task
    table, unknown = compute()
    if not is_there(draft.folder / MARKER):
        raise StorageError(
            f"{platform.node()} cannot see the folder of {draft.out}; use a shared path or a URL"
        )
    packed, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(packed, table.schema, options=options) as writer:
        writer.write_table(table)
    replace_file(draft.folder / f"{number}.arrow", packed.getvalue().to_pybytes())
    return table.schema, unknown


def join(task: tuple[Draft, int, pa.Schema, Finish | None]) -> int:
    draft, count, schema, finish = task

    def tables() -> Iterator[pa.Table]:
        for number in range(count):
            if (packed := read_whole(draft.folder / f"{number}.arrow")) is None:
                raise StorageError(f"a part of {draft.out} has been deleted from {draft.folder}")
            table = pa.ipc.open_stream(packed).read_all().cast(schema)
            yield finish(table) if finish else table

    return write_tables(ahead(tables(), 2), draft.out, within=draft.folder)


def common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Ids are text throughout, if they are so in any part."""
    columns = zip(schemas[0].names, *(schema.types for schema in schemas), strict=True)
    return pa.schema(
        (name, own[0] if len(set(own)) == 1 else pa.string()) for name, *own in columns
    )


def draft_of(out: Place, mark: str) -> Draft:
    return Draft(str(located(out)), mark)
