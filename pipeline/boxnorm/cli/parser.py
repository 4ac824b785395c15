"""The parser of all the commands.

A command's module declares its flags and holds its handler. A handler imports what it needs when
it runs, so that `--help` and Tab completion do without NumPy.
"""

import os
from argparse import Action, ArgumentParser
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from boxnorm.cli.flags import Handler
from boxnorm.version import __version__

WITH_A_MODEL = "predict", "study", "complete", "recommend", "explain", "update", "publish"
MODULES = "demo", "stores", "fit", *WITH_A_MODEL, "impute", "sweeps", "jobs"


class Parser(ArgumentParser):
    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        """A command refuses unknown flags itself, so that the error points to its own help."""
        parsed, unknown = super().parse_known_args(*args, **options)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"boxnorm: {message} (see `{self.prog} --help`)\n")


class ShellCode(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Any, values: Any, option_string: Any = None
    ) -> None:
        from argcomplete import shellcode

        print(shellcode(["boxnorm"], shell=values))
        parser.exit()


def modules_for(asked: str | None) -> list[ModuleType]:
    """A command with a module of its own name starts sooner without the others."""
    if asked in MODULES and hasattr(own := import_module(f"boxnorm.cli.{asked}"), f"run_{asked}"):
        return [own]
    return [import_module(f"boxnorm.cli.{name}") for name in MODULES]


def build_parser(asked: str | None = None) -> Parser:
    """Of all the commands, or at least of the one that is `asked` for."""
    parser = Parser(
        prog="boxnorm",
        description="Matrix completion and multitask learning with the k-support and box norms.",
    )
    parser.add_argument("--version", action="version", version=f"boxnorm {__version__}")
    parser.add_argument(
        "--shell-completion",
        action=ShellCode,
        choices=("bash", "zsh", "fish"),
        help='Print the code for Tab completion: eval "$(boxnorm --shell-completion bash)"',
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(run: Handler, summary: str) -> ArgumentParser:
        """The handler `run_fit` makes the command `fit`."""
        name = run.__name__.removeprefix("run_")
        sentence = f"{summary[0].upper()}{summary[1:]}."
        sub = commands.add_parser(name, help=summary, description=sentence, allow_abbrev=False)
        sub.set_defaults(handler=run)
        sub.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
        return sub

    for module in modules_for(asked):
        module.declare(command)
    if "_ARGCOMPLETE" in os.environ:  # the shell is asking what Tab should offer
        from argcomplete import autocomplete

        autocomplete(parser, always_complete_options=False)
    return parser
