"""What boxnorm raises and warns of. Each message is one line that names the cause."""

import os
import re


class BoxnormError(Exception):
    """A failure that the user can mend. The command line prints it without a traceback."""


class InputError(BoxnormError, ValueError):
    """A setting, file or array that cannot be used as it is."""


class NothingToTrainOn(InputError):
    """A split has left no training data."""


class FinalFailure(InputError):
    """A job has failed in a way that resuming it would only repeat."""


class StorageError(BoxnormError, OSError):
    """A store or model that is missing or damaged, or a folder that must not be replaced."""


class ClusterError(BoxnormError, RuntimeError):
    """A cluster that cannot be reached, or cannot do the work."""


class TrackingError(BoxnormError, RuntimeError):
    """An MLflow store that cannot be opened or read."""


class Stopped(BoxnormError):
    """Work that was called off from outside."""


class ConvergenceWarning(UserWarning):
    """A fit ran out of rounds or time before its gap reached `tol`."""


# A login is often pasted in unescaped, so a password may hold any character, "/" and "@" too.
LOGIN = re.compile(
    r"""
    (?!(?:abfs|wasb)s?://[\w$-]+@)                          # not Azure's container@account
    (?!https?://(?:[\w-]+(?:\.[\w-]+)+|localhost):\d+/)     # nor a host and port before a path
    (?P<scheme>[\w+.-]+://)(?!\[)
    (?P<login>
        [^/?]*:[^@]*(?:@(?:(?!\?\w+=).)*)?                  # user:password, up to the last "@"
        | [^/?]*                                            # a user or token alone
    )@
    """,
    re.VERBOSE,
)


def without_login(url: str) -> str:
    """One URL, without its login and its query, either of which may hold a secret."""
    if found := LOGIN.match(url):
        url = found["scheme"] + url[found.end() :]
    return url.partition("?")[0]


def without_secrets(text: str, known: bool = True) -> str:
    """Without URLs' logins and queries, and without the credentials `known` to the environment."""
    for name, value in os.environ.items() if known else ():
        if found := LOGIN.match(value):  # it may hold spaces, which end a URL in running text
            text = text.replace(found[0], found["scheme"])
        elif re.search("SECRET|PASSWORD|TOKEN|_KEY(_ID)?$", name) and len(value) >= 8:
            text = text.replace(value, "***")
    url = r"""(?<![\w+.-])[\w+.-]+://(?:\S*@)?[^\s"']*(?<!\?)"""
    return re.sub(url, lambda found: without_login(found[0]), text)
