"""The form of the array that a store's or a model's cells came from. See docs/formats.md."""

import numpy as np

from boxnorm.data.array_form import ArrayForm, Coordinate
from boxnorm.storage.archive import Archive, ArchiveWriter


def write_form(writer: ArchiveWriter, form: ArrayForm) -> None:
    coordinates = []
    for number, coordinate in enumerate(form.coordinates):
        values = np.atleast_1d(coordinate.values)
        is_time = values.dtype.kind in "mM"
        writer.write(f"coordinates/{number}", values.view(np.int64) if is_time else values)
        coordinates.append(vars(coordinate) | {"values": values.dtype.str})
    writer.facts["array"] = vars(form) | {"coordinates": coordinates}


def read_form(archive: Archive) -> ArrayForm | None:
    if "array" not in archive.facts:
        return None
    facts = {k: tuple(v) if isinstance(v, list) else v for k, v in archive.facts["array"].items()}
    coordinates = []
    for number, stored in enumerate(facts.pop("coordinates")):
        values = archive.read(f"coordinates/{number}").astype(stored["values"], copy=False)
        values = values.reshape(()) if stored["axis"] is None else values
        coordinates.append(Coordinate(stored["name"], stored["axis"], values, stored["attrs"]))
    return ArrayForm(**facts, coordinates=tuple(coordinates))  # type: ignore[arg-type]
