import os
import re
import shlex

import manual
import pytest
import typer.main
from support import ENVIRONMENT, ROOT

from manystream.cli.main import build_app
from manystream.runtime.devices import why_no_gpu


@pytest.fixture
def without_pytorch(tmp_path_factory, monkeypatch):
    """A command fails if it imports PyTorch, even inside `try`. Where there is a GPU, `auto` needs the real one."""
    if why_no_gpu() is None:
        return
    folder = tmp_path_factory.mktemp("no-pytorch")
    (folder / "torch.py").write_text("raise SystemExit('a CPU command imported PyTorch')")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", os.pathsep.join([str(folder), ENVIRONMENT["PYTHONPATH"]]))
    with pytest.raises(AssertionError, match="imported PyTorch"):
        manual.run_command("python -S -c 'import torch'")


@pytest.mark.parametrize("page", manual.pages_without_spark())
def test_examples_run(page, tmp_path, monkeypatch, without_pytorch):
    """The examples for Spark are run with its other tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "MANYSTREAM_HOME", str(tmp_path / "home"))
    manual.follow(page, manual.prepare(page), manual.SMALLER)


@pytest.mark.parametrize("page", manual.PAGES)
def test_commands_that_are_not_run_name_real_targets_files_and_flags(page):
    shell_text = "".join(text for language, text in manual.blocks(page) if language == "sh")
    for line in manual.commands(shell_text):
        words = shlex.split(line, comments=True)
        if words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif words[0] == "python":
            source = (ROOT / words[1]).read_text()
            assert all(f'"{word}"' in source for word in words if word.startswith("--"))
        elif words[0] == "spark-submit":
            group, name, *arguments = words[words.index("lm") :]
            typer.main.get_command(build_app()).commands[group].commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere(page):
    path = manual.PAGES[page]
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text("utf-8")):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
