"""`boxnorm publish`."""

import shlex
from argparse import Namespace

from boxnorm.cli.common import aligned, show
from boxnorm.cli.notes import Notes
from boxnorm.fitting.persistence import load_fit
from boxnorm.settings.unused import ignored
from boxnorm.tracking.publishing import publish
from boxnorm.tracking.tracker import Tracking


def run(args: Namespace, notes: Notes) -> None:
    if args.landmarks and not load_fit(args.model).settings.get("kernel"):
        raise ignored("--landmarks", f"{args.model} has no kernel")
    where = {"experiment": args.experiment, "run_id": args.run}
    uri = publish(args.model, args.name, args.out, landmarks=args.landmarks, **where)
    store = "" if args.out else f"MLFLOW_TRACKING_URI={shlex.quote(Tracking.of(None).uri)} "
    serve = f"{store}mlflow models serve -m {shlex.quote(uri)} --env-manager local --port 5001"
    show(args, {"uri": uri}, aligned({"published": uri, "serve it": serve}))
