"""Write docs/reference.md from the docstrings and the commands' parser.

python -m jobs.pages.reference
"""

import inspect
import re
from pathlib import Path
from typing import Any

import boxnorm
from boxnorm.cli.parser import build_parser

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.M)
ENTRY = re.compile(r"^(\S.*)((?:\n    .*)*)", re.M)


def markdown(docstring: str, said: dict[str, str], owner: str) -> str:
    """A numpydoc section becomes a table. An entry that has been `said` before is only named."""
    prose, *sections = SECTION.split(docstring)
    parts = [prose.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
            continue
        rows, shared = [], {}
        for head, text in ENTRY.findall(body):
            name, _, kind = head.partition(" : ")
            if (first := said.setdefault(head + text, owner)) != owner:
                shared.setdefault(first, []).append(f"`{name}`")
                continue
            cells = f"`{name}`", kind, " ".join(text.split())
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        parts += ["\n".join([f"| {title} | | |", "|---|---|---|", *rows])] * bool(rows)
        parts += [
            f"As for [{first}](#{first.lower()}): {', '.join(names)}."
            for first, names in shared.items()
        ]
    return "\n\n".join(parts)


def call(name: str, function: Any) -> str:
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))


def methods(cls: type) -> dict[str, Any]:
    """The public ones that this package defines for users, without those of the settings."""
    return {
        name: function
        for name, function in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_")
        and re.match(r"boxnorm\.(?!settings)", inspect.unwrap(function).__module__)
    }


def page() -> str:
    commands = build_parser()._subparsers._group_actions[0]._choices_actions
    lines = ["| command | |", "|---|---|", *(f"| `{c.dest}` | {c.help} |" for c in commands)]
    parts = [
        "# Reference",
        "Written from the docstrings by `python -m jobs.pages.reference`.",
        "## Commands",
        "`boxnorm COMMAND --help` lists the flags. With `--json`, stdout is one object.",
        "\n".join(lines),
    ]
    said: dict[str, str] = {}
    errors = [name for name in boxnorm.__all__ if name.endswith(("Error", "Warning"))]
    for name in boxnorm._HOMES:
        thing = getattr(boxnorm, name)
        parts += [f"## {name}", *[f"`{call(name, thing)}`"] * (not inspect.isclass(thing))]
        parts.append(markdown(inspect.getdoc(thing), said, name))
        for method, function in methods(thing).items() if inspect.isclass(thing) else ():
            text = markdown(inspect.getdoc(function) or "", {}, name)
            parts.append(f"**`{call(method, function)}`** {text}".strip())
    rows = (f"| `{name}` | {getattr(boxnorm, name).__doc__.splitlines()[0]} |" for name in errors)
    return "\n\n".join([*parts, "## Errors", "\n".join(["| | |", "|---|---|", *rows])]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
