"""`boxnorm report`."""

from argparse import Namespace
from dataclasses import asdict

from boxnorm.cli.common import existing_tracker, show
from boxnorm.cli.notes import Notes
from boxnorm.cli.progress import status
from boxnorm.errors import TrackingError
from boxnorm.experiments.page import write_page
from boxnorm.experiments.results import find_studies
from boxnorm.experiments.tables import as_text


def run(args: Namespace, notes: Notes) -> None:
    with status("reading the runs") as progress:
        tracker = existing_tracker(args)
        studies = find_studies(tracker, args.sweeps)
        if not studies:
            raise TrackingError("there are no finished runs to report on")
        progress.say("drawing")
        write_page(tracker, studies, args.out)
    result = {"page": str(args.out), "studies": [asdict(study) for study in studies]}
    show(args, result, "\n\n".join([*map(as_text, studies), f"The page, with plots: {args.out}"]))
