import math
import os

import pytest

from prims import cores
from prims.target import Target

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}
MACHINES = {
    "version 2": ("0::/\n", {"cpu.max": "250000 100000\n"}, 2.5),
    "no limit": ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
    "a tighter parent": ("0::/pod/app\n", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "400000 100000"}, 0.5),
    "version 1": ("4:memory:/\n2:cpu,cpuacct:/docker/f00\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n"}, 3),
    "version 1 without a limit": ("2:cpu,cpuacct:/\n", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, math.inf),
    "no control groups": (None, {}, math.inf),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_quota_is_read(name, tmp_path):
    membership, files, expected = MACHINES[name]
    files = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    for path, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert cores.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("allowed", "quota", "threads"), [(6, math.inf, 6), (6, 2.5, 3), (2, 8, 2), (6, 0.1, 1)])
def test_threads_follow_the_affinity_and_the_quota(allowed, quota, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert Target("cpu").with_threads().threads == threads
    assert Target("cuda").with_threads().threads == 1
