"""A recipe's text in a form that is safe to record."""

import json
import re
import tomllib
from collections.abc import Iterator

from boxnorm.errors import without_secrets


def rebuilt(text: str) -> str:
    """The same TOML, written from its parsed values. Comments may hold secrets, and are gone."""
    return "\n".join(lines_of(tomllib.loads(text), ())).strip() + "\n"


def lines_of(table: dict[str, object], path: tuple[str, ...]) -> Iterator[str]:
    if path:
        yield f"\n[{'.'.join(map(key_text, path))}]"
    for key, value in table.items():
        if not isinstance(value, dict):
            yield f"{key_text(key)} = {value_text(value)}"
    for key, value in table.items():
        if isinstance(value, dict):
            yield from lines_of(value, (*path, key))


def key_text(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else value_text(key)


def value_text(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, str):
        return json.dumps(without_secrets(value), ensure_ascii=False)
    return str(value).lower()  # a number or a boolean
