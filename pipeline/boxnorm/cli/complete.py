"""`boxnorm complete`."""

from argparse import ArgumentParser, Namespace

from boxnorm.cli.flags import Command, add_cluster
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show


def declare(command: Command) -> None:
    summary = "write a model's whole matrix as a Zarr array: its known cells, and predictions"
    complete = model_command(command, run_complete, summary)
    complete.add_argument(
        "--out",
        required=True,
        metavar="FOLDER",
        help="Such as full.zarr, or a URL. It has the order, chunks and labels of the input.",
    )
    add_overwrite(complete)
    add_cluster(complete)


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="Replace a Zarr array that is not an earlier output. The input is never replaced.",
    )


def run_complete(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import client_for
    from boxnorm.completion.whole_matrix import WholeMatrix
    from boxnorm.errors import InputError
    from boxnorm.fitting.persistence import load_fit
    from boxnorm.io.writers import TEXT, TYPED
    from boxnorm.storage.filesystem import located

    if located(args.out).suffix.lower() in (*TEXT, *TYPED):
        raise InputError(f"{args.out} names a table, and `complete` writes a Zarr array")
    with status("reading") as progress:
        matrix, model = WholeMatrix(load_fit(args.model)), located(args.model)
        matrix.check_output(args.out, model, args.overwrite)
        notes.show()
        with client_for(args.workers, args.scheduler, args.worker_memory) as client:
            matrix.write(args.out, model, args.overwrite, client, progress.say)
    form = matrix.form
    result = {"out": args.out, "n_rows": form.shape[0], "n_cols": form.shape[1]}
    result |= {"dtype": form.dtype, "chunks": form.chunks, "labelled": form.labelled}
    opener = "xarray.open_zarr" if form.labelled else "zarr.open"
    text = "{out}: a {n_rows:,} x {n_cols:,} matrix of {dtype}".format(**result)
    show(args, result, f"{text}; open it with {opener}")
