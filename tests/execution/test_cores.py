import builtins
import io
import os
import sys
from threading import get_ident

import pytest

from boxnorm.data.parallel import mapped
from boxnorm.execution import open_executor


@pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
def test_threads_keep_to_a_containers_cpu_quota(monkeypatch):
    quota, really_open, really_exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists

    def opened(file, *args, **options):
        return (
            io.StringIO("100000 100000") if file == quota else really_open(file, *args, **options)
        )

    monkeypatch.setattr(builtins, "open", opened)
    monkeypatch.setattr(os.path, "exists", lambda file: file == quota or really_exists(file))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    with open_executor() as executor:
        assert executor.slots == 1
    assert len(set(mapped(lambda _: get_ident(), range(1000)))) == 1
