"""`boxnorm ui`."""

import sys
import webbrowser
from argparse import Namespace
from contextlib import ExitStack, suppress

from boxnorm.cli.common import existing_tracker, show
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.settings.unused import ignored
from boxnorm.tracking.ui import page, serving


def run(args: Namespace, notes: Notes) -> None:
    with ExitStack() as stack:
        with status("starting the MLflow UI"):
            tracker = existing_tracker(args)
            if tracker.uri.startswith(("http://", "https://")):  # a server has its own UI
                if args.port is not None:
                    raise ignored("--port", "the tracking server has a UI of its own")
                url, server = page(tracker.uri, tracker), None
            else:
                url, server = stack.enter_context(serving(tracker, args.port))
        show(args, {"url": url}, f"The MLflow UI is at {url}" + "\nCtrl-C stops it." * bool(server))
        if sys.stdout.isatty() and not args.no_browser:
            webbrowser.open(url)
        if server:
            with suppress(KeyboardInterrupt):
                server.wait()
