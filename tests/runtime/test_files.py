import io
import os
import subprocess
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import ENVIRONMENT

from manystream import DeviceError, InputError, OutputError
from manystream.runtime.devices import watching_memory
from manystream.runtime.families import VAD
from manystream.runtime.files import nonblank_lines, read_text
from manystream.runtime.guard import guarding_inputs
from manystream.runtime.numpy_files import read_npy
from manystream.runtime.outputs import check_outputs, check_writable, replacing, write_lines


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


def test_a_file_is_private_while_it_is_written_and_its_scratch_is_removed_after_a_kill(tmp_path):
    script = (
        "import os, sys; from manystream.runtime.outputs import replacing\n"
        "with replacing(sys.argv[1]) as temporary: temporary.with_name('.tmpABCDEF').touch(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], env=ENVIRONMENT)
    [leftover] = tmp_path.iterdir()
    assert leftover.stat().st_mode & 0o777 == 0o700
    check_writable(tmp_path / "mode")
    assert leftover.exists()
    check_writable(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_pipes_and_devices_are_written_to_and_not_replaced(tmp_path):
    write_lines("/dev/null", ["gone"])
    assert Path("/dev/null").is_char_device()
    with (tmp_path / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        write_lines(f"/dev/fd/{log.fileno()}", ["later"])
    assert (tmp_path / "log").read_text() == "earlier\nlater\n"
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_text)
        with replacing(pipe) as temporary:
            temporary.write_text("whole")
        assert (received.result(), pipe.is_fifo()) == ("whole", True)


def test_text_does_not_replace_a_recording(tmp_path):
    with wave.open(str(recording := tmp_path / "a.wav"), "w") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
    with pytest.raises(OutputError, match="is not text"):
        write_lines(recording, ["0.5 1.0"])
    assert recording.read_bytes().startswith(b"RIFF")


@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_command_never_replaces_a_file_that_it_found_itself(tmp_path, is_read_first):
    (found := tmp_path / "text").write_text("u1 a\n")
    (other_name := tmp_path / "link").symlink_to(found)
    steps = [lambda: list(nonblank_lines(found)), lambda: check_outputs([other_name], [])]
    first, second = steps if is_read_first else steps[::-1]
    with guarding_inputs():
        first()
        with pytest.raises(OutputError, match="already uses that file"):
            second()
    write_lines(found, ["outside a command"])
    assert found.read_text() == "outside a command\n"


def test_a_model_does_not_replace_an_empty_input(tmp_path):
    (labels := tmp_path / "silence.txt").touch()
    with guarding_inputs():
        assert list(nonblank_lines(labels)) == []
        with pytest.raises(OutputError, match="already uses that file"):
            check_writable(labels, family=VAD)


def test_the_limit_on_a_line_is_exact_and_names_the_line(tmp_path):
    (path := tmp_path / "text").write_text("a\n" + "b" * 600_000 + "\n" + "c" * 600_000)
    assert len("".join(read_text(path, longest_line=600_000))) == 1_200_003
    with pytest.raises(InputError, match="line 2: longer than the limit of 599,999"):
        list(read_text(path, longest_line=599_999))


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(30_000, dtype=">f8").reshape(100, 300).T,
        np.array([["猫", "b"], ["cd", ""]], ">U2").T,
        np.array("one"),
        np.zeros((0, 3), np.uint8),
    ],
)
def test_an_npy_file_keeps_its_values_and_dtype(array):
    np.testing.assert_array_equal(read_npy(io.BytesIO(npy_bytes(array)), "x"), array, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_bytes(np.zeros(1)).replace(b"(1,), }" + b" " * 15, b"(1000000000000000,), }"), "its header promises"),
        (npy_bytes(np.zeros(9))[:-1], "the file is cut short"),
        (npy_bytes(np.zeros(9))[:20], "not a whole NumPy file"),
        (npy_bytes(np.array(["\ud800"])), "its strings are not Unicode"),
    ],
    ids=range(4),
)
def test_a_bad_npy_file_is_refused(content, message):
    with pytest.raises(InputError, match=f"x: {message}"):
        read_npy(io.BytesIO(content), "x")
