import pytest

from manystream import DeviceError, OutputError
from manystream.runtime.devices import watching_memory
from manystream.runtime.files import check_writable, replacing


def test_replacing_keeps_permissions_and_links(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert target.read_text() == "old"
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)


def test_too_little_space_is_found_before_the_work(tmp_path):
    with pytest.raises(OutputError, match="disk is full"):
        check_writable(tmp_path / "model", size=10**18)


def test_running_out_of_memory_names_the_remedy():
    import torch

    for error in (MemoryError(), torch.OutOfMemoryError()):
        with pytest.raises(DeviceError, match="lower --hidden"), watching_memory("lower --hidden"):
            raise error
