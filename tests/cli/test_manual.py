import re
import shlex

import manual
import pytest
import typer.main
from support import ENVIRONMENT, ROOT

from manystream.cli.main import app

# The functions of `manual` that write the files for each page's examples.
NEEDS = {
    "README": "recogniser_output columns pictures readings audio speech tables baskets",
    "crf": "columns",
    "crf-peers": "columns",
    "dbn": "pictures",
    "decoding": "posteriors",
    "hmm": "readings",
    "itemsets": "baskets",
    "ngrams": "texts",
    "python": "texts",
    "recognisers": "recogniser_output",
    "rescoring": "recogniser_output",
    "rnnlm": "language_models",
    "scoring": "language_models",
    "speed": "texts columns",
    "svm": "tables sparse_rows",
    "text": "texts",
    "training": "texts",
    "transcribe": "speech",
    "vad": "audio",
    "wer": "recogniser_output",
}
# Replacements that make the examples quick.
SMALLER = {
    "-direct 100": "-direct 1",
    "--minutes 5": "--minutes 0",
    "manystream transcribe": "manystream transcribe --asr openai/whisper-tiny",
    "Transcriber(text": "Transcriber(asr='openai/whisper-tiny', text",
}


@pytest.mark.parametrize("page", [page for page in manual.PAGES if page != "spark" and manual.blocks(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    """The examples for Spark are run with its other tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "MANYSTREAM_HOME", str(tmp_path / "home"))
    names = {}
    for need in NEEDS.get(page, "").split():
        names |= getattr(manual, need)() or {}
    manual.follow(page, names, SMALLER)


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
            typer.main.get_command(app).commands[group].commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere(page):
    path = manual.PAGES[page]
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text("utf-8")):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
