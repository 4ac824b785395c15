"""The commands and their flags. All of it is quick to import, for `--help`."""

import os
from argparse import Action, ArgumentParser
from typing import Any, NoReturn

from boxnorm.cli.grammar import fitting, imputing, jobs, simulating, studies, using
from boxnorm.version import __version__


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


def build_parser() -> Parser:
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

    def command(name: str, summary: str) -> ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            allow_abbrev=False,
        )
        sub.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
        return sub

    for group in (fitting, simulating, using, imputing, studies, jobs):
        group.declare(command)
    if "_ARGCOMPLETE" in os.environ:  # the shell is asking what Tab should offer
        from argcomplete import autocomplete

        autocomplete(parser, always_complete_options=False)
    return parser
