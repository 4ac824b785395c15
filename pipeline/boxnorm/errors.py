"""What boxnorm raises and warns of. Each message is one line that names the cause."""

import os
import re


class BoxnormError(Exception):
    """A failure that the user can mend. The command line prints it without a traceback."""


class InputError(BoxnormError, ValueError):
    """A setting, file or array that cannot be used as it is."""


class NothingToTrainOn(InputError):
    """A split has left no training data."""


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


def without_secrets(text: str, known: bool = True) -> str:
    """Without URLs' logins and queries, and without the credentials `known` to the environment."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    text = re.sub(r"(://[^\s?\"']*)\?[^\s\"']*", r"\1", text)
    for name, value in os.environ.items() if known else ():
        if re.search("SECRET|PASSWORD|TOKEN|_KEY(_ID)?$", name) and len(value) >= 8:
            text = text.replace(value, "***")
    return text
