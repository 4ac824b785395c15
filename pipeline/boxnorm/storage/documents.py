"""The small JSON files of a job's folder. Each carries the format's version, and its own hash."""

import json
from pathlib import Path
from typing import Any

from boxnorm.errors import StorageError
from boxnorm.storage.atomic import replace_file
from boxnorm.storage.filesystem import read_whole
from boxnorm.storage.manifest import FORMATS, check_seal, refuse_newer, seal
from boxnorm.storage.migrations import lifted_document


def write_document(file: Path, content: dict[str, Any]) -> None:
    content = json.loads(json.dumps({"format": FORMATS["job"], **content}))
    replace_file(file, json.dumps(content | {"seal": seal(content)}, indent=1).encode())


def read_document(file: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    if (text := read_whole(file)) is None:
        return None
    try:
        content = dict(json.loads(text))
    except (ValueError, TypeError):
        raise StorageError(f"{file} is damaged: it is not JSON") from None
    refuse_newer(file, "job", content.get("format"))
    check_seal(file, content)
    del content["seal"]
    return lifted_document(content, content.pop("format"))
