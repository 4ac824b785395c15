"""`boxnorm certificates`."""

from argparse import Namespace
from pathlib import Path

from boxnorm.cli.common import aligned, show
from boxnorm.cli.notes import Notes
from boxnorm.execution.dask.tls_keys import write_certificates

USES = {
    "ca.pem, bundle.pem": "for every machine: the cluster's authority, and it with the public ones",
    "node.pem, node.env": "for the scheduler, the workers and the servers: source node.env",
    "client.pem, client.env": "for the people who submit jobs: source client.env",
    "browser.p12": "to import into a browser for the MLflow UI; its password is in browser.txt",
}


def run(args: Namespace, notes: Notes) -> None:
    write_certificates(Path(args.folder), args.host, args.days)
    warning = "Whoever has one of these keys can run code on the cluster."
    show(args, {"folder": args.folder}, f"In {args.folder}:\n{aligned(USES)}\n{warning}")
