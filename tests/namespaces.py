"""A cluster from infra/, with each machine in network, mount and host-name namespaces of its own.

A machine sees only its own folder, at the same path for all. They meet on a bridge, which is in a
namespace too, so nothing reaches the real network.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from samples import wait_until

INFRA = Path(__file__).parents[1] / "infra"
MACHINES = ("laptop", "scheduler", "worker1", "worker2", "mlflow", "s3")
ADDRESS = {name: f"10.77.0.{number}" for number, name in enumerate(MACHINES, 1)}
SCHEDULER = "tls://scheduler:8786"
SERVICES = {
    "MLFLOW_TRACKING_URI": "https://mlflow:5000",
    "AWS_ENDPOINT_URL": "https://s3:8333",
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOXNORM_JOBS": "s3://boxnorm/jobs",
    "BOXNORM_ONE_TASK_CELLS": "0",  # or else a fit would be over before anything could go wrong
    "BOXNORM_PATIENCE": "6",
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "25s",
}
ENTER = """
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
[ "$1" = laptop ] || [ -z "${BOXNORM_DATA:-}" ] || mount -t tmpfs none "$BOXNORM_DATA"
mount --bind "$2/$1" "$2"
cd "$2"
shift 2
exec "$@"
"""
ASK = """
import json, ssl, sys, urllib.request as web
context = ssl.create_default_context(cafile="tls/ca.pem")
if sys.argv[3] == "True":
    context.load_cert_chain("tls/client.pem")
headers = {"Content-Type": "application/json"}
request = web.Request(sys.argv[1], sys.argv[2].encode() or None, headers)
sys.stdout.buffer.write(web.urlopen(request, context=context, timeout=20).read())
"""
BRAKE = """
import functools, os, time
from boxnorm.execution.dask import worker

@functools.wraps(worker.run)
def run(*args, unbraked=worker.run):
    time.sleep(os.path.exists("brake"))
    return unbraked(*args)

worker.run = run
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Site:
    def __init__(self, root, data):
        self.root, self.prefix, self.processes = root, f"bn{uuid4().hex[:6]}-", {}
        self.path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        kept = {name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ}
        self.environment = kept | SERVICES | {"PATH": self.path, "TMPDIR": str(root)}
        self.environment |= {"BOXNORM_DATA": str(data)} if data else {}

    def build(self):
        root, hub = self.root, self.prefix + "hub"
        root.chmod(0o755)
        ip("netns", "add", hub)
        ip("-n", hub, "link", "add", "bridge0", "up", "type", "bridge")
        prepare = [INFRA / "prepare.sh", root / "secrets"]
        subprocess.run(prepare, env=self.environment, check=True, capture_output=True)
        hosts = {"localhost": "127.0.0.1", **ADDRESS}
        (root / "hosts").write_text("".join(f"{at} {name}\n" for name, at in hosts.items()))
        for name in MACHINES:
            space = self.prefix + name
            ip("netns", "add", space)
            ip("-n", hub, "link", "add", name, "type", "veth", "peer", "eth0", "netns", space)
            ip("-n", hub, "link", "set", name, "master", "bridge0", "up")
            ip("-n", space, "address", "add", f"{ADDRESS[name]}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", space, "link", "set", link, "up")
            shutil.copytree(root / "secrets", root / name / "tls")

        (root / "mlflow/postgres").mkdir()
        shutil.chown(root / "mlflow/postgres", "nobody")
        database = "initdb -U mlflow postgres && exec postgres -D postgres -k '' -c fsync=off"
        self._spawn("postgres", "mlflow", "setpriv", "--reuid=nobody", "bash", "-c", database)
        for name in ("s3", "scheduler", "worker1", "worker2"):
            self.start(name)
        wait_until(lambda: self.run("mlflow", "pg_isready", "-h", "127.0.0.1").returncode == 0)
        self.heal()

    def tear_down(self):
        for name in list(self.processes):
            self.kill(name)
        for name in (*MACHINES, "hub"):
            subprocess.run(["ip", "netns", "delete", self.prefix + name], capture_output=True)

    def start(self, name):
        node, database = INFRA / "node.sh", "postgresql+psycopg2://mlflow@127.0.0.1/postgres"
        command = {
            "s3": [INFRA / "s3.sh", "."],
            "scheduler": [node, "scheduler"],
            "mlflow": [node, "mlflow", "--backend-store-uri", database],
        }.get(name, [node, "worker", SCHEDULER, "--nthreads", "1", "--memory-limit", "3GB"])
        where = f"BOXNORM_HOST={ADDRESS[name]}", f"BOXNORM_TLS={self.root}/tls"
        preload = f"DASK_DISTRIBUTED__WORKER__PRELOAD={[BRAKE]!r}"
        self._spawn(name, name, "env", *where, preload, *command)

    def brake(self, on):
        """While on, every task takes a second more, so that no job ends before it is disturbed."""
        for name in ("worker1", "worker2"):
            file = self.root / name / "brake"
            file.touch() if on else file.unlink(missing_ok=True)

    def signal(self, name, number):
        with suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, number)

    def kill(self, name):
        self.signal(name, signal.SIGKILL)
        self.processes.pop(name).wait()

    def plug(self, name, state):
        ip("-n", self.prefix + "hub", "link", "set", name, state)

    def heal(self):
        """Start whatever is not running, and wait until it all answers."""
        for name in MACHINES[1:]:
            self.plug(name, "up")
            if name in self.processes and self.processes[name].poll() is not None:
                self.kill(name)
            self.signal(name, signal.SIGCONT) if name in self.processes else self.start(name)
        wait_until(lambda: self.ask("https://mlflow:5000/health") == "OK")
        wait_until(lambda: "boxnorm is ready" in (self.root / "s3.log").read_text())
        wait_until(lambda: self.ask("https://s3:8333/healthz") is not None)
        self.on_dask("client.wait_for_workers(2, timeout=100)")

    def command(self, machine, *words):
        unshared = "unshare", "--uts", "--mount", "bash", "-ec", ENTER, "-", machine, self.root
        return ["ip", "netns", "exec", self.prefix + machine, *map(str, (*unshared, *words))]

    def run(self, machine, *words):
        command = self.command(machine, *words)
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=600
        )

    def as_user(self, *words):
        """A command line with the user's certificate, and the site's own names for its servers."""
        script = 'source tls/client.env; exec env "$@"'
        own = [f"{name}={value}" for name, value in SERVICES.items()]
        return "bash", "-c", script, "-", *own, f"DASK_SCHEDULER_ADDRESS={SCHEDULER}", *words

    def user(self, *words, machine="laptop"):
        done = self.run(machine, *self.as_user(*words))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def boxnorm(self, *words, machine="laptop"):
        return json.loads(self.user("boxnorm", *words, "--json", machine=machine))

    def follow(self, job):
        command = self.command("laptop", *self.as_user("boxnorm", "logs", job, "--follow"))
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, text=True)

    def on_dask(self, code):
        connected = f"import distributed; client = distributed.Client({SCHEDULER!r}, timeout=60)"
        return self.user("python", "-c", f"{connected}\n{code}\nclient.close()")

    def ask(self, url, body="", with_certificate=True):
        """What a server answers, or None."""
        done = self.run("laptop", "python", "-c", ASK, url, body, with_certificate)
        return None if done.returncode else done.stdout

    def runs(self, job):
        query = {"experiment_ids": ["1"], "filter": f"tags.`boxnorm.job` = '{job}'"}
        answer = self.ask("https://mlflow:5000/api/2.0/mlflow/runs/search", json.dumps(query))
        return [
            {"status": run["info"]["status"]}
            | {one["key"]: one["value"] for part in run["data"].values() for one in part}
            for run in json.loads(answer).get("runs", [])
        ]

    def _spawn(self, name, machine, *words):
        with (self.root / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                self.command(machine, *words),
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
