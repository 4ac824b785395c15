"""Kills, full disks and damaged chunks."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boxnorm import StorageError
from boxnorm.storage.archive import Archive, writing
from samples import FIXED_FLAGS, planted, write_ratings


@pytest.mark.slow
def test_fifty_kills_leave_nothing_wrong():
    command = [sys.executable, "-m", "jobs.reliability.kills"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 of 50 kills" in done.stdout
    assert "then resumed" in done.stdout


def flip(chunk):
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 4
    chunk.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [Path.unlink, flip, lambda chunk: shutil.copy(chunk.with_name("0"), chunk)]
)
def test_the_damaged_one_of_several_chunks_is_named(damage):
    with writing("archive", "store") as writer:
        writer.write("long", np.random.default_rng(0).random(3 << 20, np.float32))
    damage(chunk := Path("archive/long/c/1").resolve())
    with pytest.raises(StorageError, match=re.escape(str(chunk))):
        Archive.open("archive", "store").read("long")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="mounts a small disk")
def test_a_full_disk_is_named_and_the_fit_goes_on_once_there_is_room():
    write_ratings("ratings.csv", *planted(300, 200))
    script = f"""
        mkdir disk && mount -t tmpfs -o size=64k none disk
        boxnorm() {{ '{sys.executable}' -m boxnorm "$@" 2>&1; }}
        boxnorm ingest ratings.csv disk/store | tail -1
        boxnorm fit ratings.csv --no-tracking --out disk/model {" ".join(FIXED_FLAGS)} | tail -1
        ls -A disk | wc -l
        mount -o remount,size=9m disk
        boxnorm resume "$(ls boxnorm-jobs)" | grep saved
    """
    said = subprocess.check_output(["unshare", "--mount", "bash", "-c", script], text=True)
    ingest, fit, left, saved = said.splitlines()
    assert re.match(
        r"boxnorm: cannot write \S+/disk/\.?store\S* .*No space left on device$", ingest
    )
    assert re.match(r"boxnorm: cannot write \S+/disk/model.*No space.*boxnorm resume", fit)
    assert (left, saved.endswith("disk/model")) == ("0", True)
