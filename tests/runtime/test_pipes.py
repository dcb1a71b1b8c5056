import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from manystream import InputError
from manystream.runtime import pipes
from manystream.runtime.files import LONGEST_LINE


@pytest.fixture
def through_a_pipe(tmp_path, monkeypatch):
    monkeypatch.setattr(pipes, "_BURST_BYTES", 1)
    os.mkfifo(path := tmp_path / "pipe")

    def write(content):
        with suppress(BrokenPipeError):
            path.write_bytes(content)

    def read(content, encoding="utf-8"):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write, content)
            return "".join(pipes.read_arriving(path, encoding))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_characters_and_line_ends_may_straddle_bursts(through_a_pipe, encoding):
    assert (
        through_a_pipe(("\ufeff" + "猫 N\r\n" * 50_000 + "\r").encode(encoding), encoding) == "猫 N\n" * 50_000 + "\n"
    )


@pytest.mark.parametrize(
    ("ending", "message"),
    [(b"\xe7\x8c", "not valid utf-8"), (b"\0", "binary data"), (b"a" * (LONGEST_LINE + 1), "longer than the limit")],
    ids=range(3),
)
def test_bad_text_is_named_with_its_line(through_a_pipe, ending, message):
    with pytest.raises(InputError, match=f"pipe, line 60001: {message}"):
        through_a_pipe(b"a N\n" * 60_000 + ending)
