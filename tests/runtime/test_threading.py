import math

import pytest

from treesmith.runtime import threading

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "300000 100000"}, 0.5),
        ("3:cpu,cpuacct:/docker/1f\n0::/", V1_PERIOD | {"cpu/cpu.cfs_quota_us": "150000\n"}, 1.5),
        ("3:cpu:/", V1_PERIOD | {"cpu/cpu.cfs_quota_us": "-1\n"}, math.inf),
        ("3:cpuset:/\n0::/", {}, math.inf),
    ],
)
def test_cpu_quota_is_the_lowest_among_ancestors(membership, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threading.read_cpu_quota(tmp_path) == expected


def test_there_is_no_quota_without_cgroups(tmp_path):
    assert threading.read_cpu_quota(tmp_path) == math.inf


@pytest.mark.parametrize(("quota", "expected"), [(0.1, 1), (2.5, 3), (99, 64), (math.inf, 64)])
def test_default_thread_count_respects_the_quota(quota, expected, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr(threading, "read_cpu_quota", lambda: quota)
    assert threading.count_allowed_cores() == expected
