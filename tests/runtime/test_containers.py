"""Limits on cores and memory, from control groups as Docker, Slurm and systemd lay them out."""

import os

import pytest

from manystream.runtime import containers
from manystream.runtime.containers import usable_cores
from manystream.runtime.devices import free_host_memory, host_memory

MOUNTS_1 = (
    "37 36 0:33 {root} {folder}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "39 36 0:35 {root} {folder}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "40 36 0:36 {root} {folder}/memory rw - cgroup cgroup rw,memory\n"
    "46 36 0:42 / {folder}/unified rw - cgroup2 cgroup2 rw"
)
MOUNTS_2 = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 23 0:26 {root} {folder} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def version_1(group):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": "50000",
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000",
        f"memory/{group}/memory.limit_in_bytes": "9000",
        f"memory/{group}/memory.usage_in_bytes": "5000",
        f"memory/{group}/memory.stat": "inactive_file 1\ntotal_inactive_file 600\ntotal_active_file 400",
    }


def version_2(group):
    return {
        f"{group}/cpu.max": "50000 100000",
        f"{group}/memory.max": "9000",
        f"{group}/memory.current": "5000",
        f"{group}/memory.stat": "anon 4000\ninactive_file 600\nactive_file 400",
    }


def lines_1(path):
    return f"4:memory:{path}\n3:cpuset:/\n2:cpu,cpuacct:{path}\n0::/"


LOOSE_STEP = {"job/step/cpu.max": "800000 100000", "job/step/memory.max": "max", "job/step/memory.current": "10"}
LAYOUTS = {  # the lines of /proc/self/cgroup, the mounts and their root, and the groups' files
    "version 1 in Docker": (lines_1("/docker/abc"), MOUNTS_1, "/docker/abc", version_1(".")),
    "version 1 under Slurm": (lines_1("/slurm/job_7/step_0"), MOUNTS_1, "/", version_1("slurm/job_7")),
    "version 1, told a path that it is not shown": (lines_1("/elsewhere"), MOUNTS_1, "/docker/abc", version_1(".")),
    "version 2 in Docker": ("0::/", MOUNTS_2, "/", version_2(".")),
    "version 2, own group": ("0::/job/step", MOUNTS_2, "/", version_2("job/step")),
    "version 2, a group above": ("0::/job/step", MOUNTS_2, "/", version_2("job") | LOOSE_STEP),
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def write(own_groups, mounts, root, files):
        files = files | {"self/cgroup": own_groups, "self/mountinfo": mounts.format(root=root, folder=tmp_path)}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text and text + "\n")

    monkeypatch.setattr(containers, "_PROCESS", tmp_path / "self")
    for cached in (host_memory, containers._groups):
        cached.cache_clear()
    yield write
    for cached in (host_memory, containers._groups):
        cached.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limits_count(lay_out, layout):
    lay_out(*LAYOUTS[layout])
    assert (usable_cores(), host_memory(), free_host_memory()) == (1, 9000, 5000)


@pytest.mark.parametrize(
    "layout",
    [
        ("", "", "/", {}),
        ("0::/job", MOUNTS_2, "/", {"job/cpu.max": "max 100000", "job/memory.max": "max"} | version_2("other-job")),
        (lines_1("/"), MOUNTS_1, "/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "9"}),
    ],
)
def test_without_limits_the_whole_machine_counts(lay_out, layout):
    lay_out(*layout)
    assert containers.core_limit() is None
    assert 0 < free_host_memory() < host_memory() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
