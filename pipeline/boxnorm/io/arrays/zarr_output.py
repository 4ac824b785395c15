"""Writing a matrix as a plain Zarr array, or as a group that xarray opens with its labels.

On disk it is written under a hidden name and renamed. At a URL its metadata are written last, and
nothing opens without them.
"""

import hashlib
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from boxnorm.data.array_form import UNNAMED, ArrayForm
from boxnorm.errors import StorageError
from boxnorm.storage.archive import flush
from boxnorm.storage.arrays import for_zarr
from boxnorm.storage.atomic import copy_permissions, replace_file
from boxnorm.storage.filesystem import Place, entries, is_url, located, reaching, remove, sync
from boxnorm.storage.zarr_folders import is_plain_zarr, zarr_attributes

MARK = "boxnorm_output"  # the attribute by which an earlier output is known
OPENERS = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")  # without which Zarr sees nothing
ZARR_FILE = re.compile(
    r"zarr\.json|\.z(array|group|attrs|metadata)|\.DS_Store|c|(c\.)?\d+(\.\d+)*(\.\w+\.partial)?"
)


def check_output(
    out: Place, form: ArrayForm, inputs: Iterable[Place | None], overwrite: bool
) -> None:
    """Refuse a place that must not be written, or that has no room."""
    from rich.filesize import decimal

    target = located(out)
    for place in filter(None, inputs):
        one, other = f"{target}/", f"{located(place)}/"
        if one.startswith(other) or other.startswith(one):
            relation = "is" if one == other else "lies in" if one.startswith(other) else "holds"
            raise StorageError(f"{out} {relation} the input {place}; choose another name")
    if zarr_attributes(target.parent) is not None:
        raise StorageError(f"{out} lies in another Zarr folder; give it one of its own")
    check_replaceable(out, overwrite)
    if is_url(target):
        return
    if not target.parent.is_dir():
        raise StorageError(f"cannot write {out}: there is no folder {target.parent}")
    size = prod(form.shape) * np.dtype(form.dtype).itemsize
    if size > (free := shutil.disk_usage(target.parent).free):
        raise StorageError(
            f"the whole {form.shape[0]:,} x {form.shape[1]:,} matrix takes {decimal(size)}, and "
            f"the disk of {out} has {decimal(free)} free; `predict` gives just the cells you need"
        )


def check_replaceable(out: Place, overwrite: bool) -> None:
    """Only Zarr's own files are ever deleted and, unless told to, only an earlier output."""
    target: Any = located(out)
    with reaching(out):
        if is_url(target):
            files = [file.rpartition("/")[2] for file in target.fs.find(target.path)]
        else:
            files = [file.name for file in (target, *target.rglob("*")) if file.is_file()]
        if not files:
            return
        is_file = target.is_file()
    attrs = zarr_attributes(target)
    was_cut_short = is_url(target) and not set(files) & set(OPENERS)
    is_zarr = (was_cut_short or is_plain_zarr(target)) and all(map(ZARR_FILE.fullmatch, files))
    if is_file or not is_zarr:
        raise StorageError(f"{out} exists, and is not just a plain Zarr array; choose another name")
    names = [entry.name for entry in entries(target)]
    if not overwrite and (attrs or {}).get(MARK) != mark_of(target, names):
        raise StorageError(f"{out} exists, and is not an earlier output; --overwrite replaces it")


def mark_of(target: Path, names: Iterable[str]) -> str:
    """xarray passes attributes on to what it writes, so the mark holds only under the output's own
    name, and while no variable has been added."""
    variables = sorted({name for name in names if not ZARR_FILE.fullmatch(name)})
    return hashlib.sha256("/".join([target.name, *variables]).encode()).hexdigest()[:16]


@contextmanager
def writing_array(out: Place, form: ArrayForm, overwrite: bool) -> Iterator[tuple[Any, str]]:
    """An array to fill, by whole shards or chunks, and a place that its writers have to see.

    Call `check_output` first.
    """
    import zarr  # slow to import
    from zarr.storage import FsspecStore, LocalStore, StorePath

    target = located(out)
    files, template = everything_but_values(form, target)
    draft = target if is_url(target) else target.with_name(f".{target.name}.{uuid4().hex[:8]}.new")
    if is_url(target):
        check_replaceable(out, overwrite)
        for name in OPENERS:
            remove(target / name)
        remove(target)
    store: Any
    try:
        with reaching(out, "write"):
            if is_url(target):
                store, seen = (
                    FsspecStore.from_url(str(target)),
                    "/".join(str(target).split("/")[:3]),
                )
            else:
                draft.mkdir()
                if target.exists():
                    copy_permissions(target, draft)
                store, seen = LocalStore(for_zarr(draft)), str(draft)
            place = StorePath(store, template.path)
            config: Any = {"write_empty_chunks": True}
            yield zarr.Array(zarr.AsyncArray(template.metadata, place, config)), seen
            for name in sorted(
                files, key=lambda n: (n.rpartition("/")[2] in OPENERS, "/" not in n)
            ):
                replace_file(draft / name, files[name].to_bytes())
            if not is_url(target):
                flush(draft)
                check_replaceable(out, overwrite)
                take_place(draft, target)
    except BaseException:
        with suppress(StorageError):
            remove(draft)
        raise


def take_place(draft: Path, target: Path) -> None:
    earlier = draft.with_suffix(".old")
    try:
        with suppress(FileNotFoundError):
            target.rename(earlier)
        draft.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
    sync(target.parent)
    remove(earlier)


def everything_but_values(form: ArrayForm, target: Path) -> tuple[dict[str, Any], Any]:
    """The files of the metadata and the coordinates, by name, and the array that they describe."""
    import zarr

    files: dict[str, Any] = {}
    store, name, attrs = zarr.storage.MemoryStore(files), None, dict(form.attrs)
    version: Any = form.zarr_format
    with warnings.catch_warnings(action="ignore"):  # that consolidation is no part of format 3
        if form.labelled:
            import xarray  # slow to import

            taken = {*form.dims, *form.coords()}
            name = next(n for n in (form.name, UNNAMED, "filled", "matrix") if n and n not in taken)
            labels = xarray.Dataset(coords=form.coords()).reset_coords()
            labels.to_zarr(store, zarr_format=version, consolidated=False)
            if others := list(map(str, labels.data_vars)):
                attrs["coordinates"] = " ".join(others)
        if version == 2 and all(form.dims):
            attrs["_ARRAY_DIMENSIONS"] = form.dims
        array = zarr.create_array(
            store,
            name=name,
            shape=form.shape,
            dtype=form.dtype,
            chunks=form.chunks or "auto",
            shards=form.shards,
            fill_value=np.nan,
            attributes=attrs,
            dimension_names=form.dims if version == 3 and any(form.dims) else None,
            zarr_format=version,
        )
        root = zarr.open_group(store, zarr_format=version) if form.labelled else array
        root.attrs[MARK] = mark_of(target, (file.partition("/")[0] for file in files))
        if form.labelled:
            zarr.consolidate_metadata(store, zarr_format=version)
    return files, array
