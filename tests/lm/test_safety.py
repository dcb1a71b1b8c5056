"""What must not lose data, leak it or give a wrong score, with no flags."""

import gzip
import multiprocessing
import pickle
import shutil
import sys
import threading
import time
from pathlib import Path

import lazy_loader
import numpy as np
import pytest
from support import SMALL, grammar_sentences, random_model

from manystream import InputError, OptionError, OutputError, lm
from manystream.compat import rnnlm
from manystream.lm.training.run import Run
from manystream.runtime.signals import Interrupted

SENTENCES = grammar_sentences(200)
ARPA = "\\data\\\nngram 1={}\n\n\\1-grams:\n-99 <s>\n-1 </s>\n-3 <unk>\n{}\n\n\\end\\\n"


def stop_once(monkeypatch, path, **options):
    """Train until the first checkpoint."""

    def save_and_stop(run, checkpoint):
        save(run, checkpoint)
        raise Interrupted("stopped", 2)

    save = Run._save
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_save", save_and_stop)
        with pytest.raises(Interrupted):
            lm.train(SENTENCES, path, checkpoint_every=0, **options)
    return Path(f"{path}.checkpoint")


def test_only_the_same_run_continues_from_a_checkpoint(tmp_path, monkeypatch, capsys, model_file):
    shutil.copy(model_file, path := tmp_path / "model")
    path.chmod(0o600)
    checkpoint = stop_once(monkeypatch, path, **SMALL)
    saved = checkpoint.read_bytes()
    assert checkpoint.stat().st_mode & 0o777 == 0o600
    for text, options in [(SENTENCES[1:], SMALL), (SENTENCES, SMALL | {"epochs": 4}), (SENTENCES, {"epochs": 3})]:
        with pytest.raises((InputError, OptionError), match="To start afresh, add --no-resume or delete"):
            lm.train(text, path, **options)
        assert checkpoint.read_bytes() == saved
    with pytest.raises(OptionError, match="--hidden 8 conflicts with the checkpoint"):  # --resume would not help
        lm.train(SENTENCES, path, **SMALL | {"hidden": 8})
    lm.train(SENTENCES, path, verbose=True, **SMALL)
    assert "resuming at epoch" in capsys.readouterr().err
    assert ([file.name for file in tmp_path.iterdir()], path.stat().st_mode & 0o777) == (["model"], 0o600)
    checkpoint.write_bytes(saved)
    lm.train(SENTENCES[1:], path, resume=False, verbose=True, **SMALL)
    assert "resuming" not in capsys.readouterr().err


def test_a_model_with_a_compressed_name_loads(tmp_path, model_file):
    model = lm.load(model_file)
    model.save(packed := tmp_path / "my.model.gz")
    assert gzip.decompress(packed.read_bytes()) == model_file.read_bytes()
    plain = shutil.copy(model_file, tmp_path / "release-1.model.gz")
    for path in (packed, plain):
        assert lm.load(path).score(SENTENCES[:3]) == pytest.approx(model.score(SENTENCES[:3]))


def test_another_models_state_is_refused():
    small, twin, big = map(lm.LanguageModel, [random_model(), random_model(seed=1), random_model(hidden=40)])
    state = small.start(1)
    for other in (twin, big):
        for use in (other.word_scores, other.advance, lambda state, _, other=other: other.next_scores(state)):
            with pytest.raises(OptionError, match="no state of this model"):
                use(state, "w2")
    with pytest.raises(OptionError, match="states of one model"):
        lm.State.concatenate([state, twin.start(1)])
    copy, copied_state = pickle.loads(pickle.dumps((small, state)))
    assert copy.word_scores(copied_state, "w2") == small.word_scores(state, "w2")


def test_ids_in_an_object_array_are_ids():
    model = lm.LanguageModel(random_model())
    state = model.start(2)
    assert model.word_scores(state, np.array([3, 4], object)) == pytest.approx(model.word_scores(state, ["w3", "w4"]))
    with pytest.raises(OptionError, match="all words as strings"):
        model.word_scores(state, [3, "w4"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_scores_though_another_thread_was_scoring_at_the_fork(model_file):
    model, is_over = lm.load(model_file, device="cpu"), threading.Event()
    expected = model.score(SENTENCES[:2])

    def keep_scoring():
        while not is_over.is_set():
            model.score(SENTENCES * 20)

    def check():
        assert model.score(SENTENCES[:2]) == pytest.approx(expected)

    thread = threading.Thread(target=keep_scoring)
    thread.start()
    try:
        for _ in range(6):
            child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
            child.start()
            child.join(30)
            assert child.exitcode == 0
    finally:
        is_over.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_gets_a_module_that_another_thread_was_importing_at_the_fork(tmp_path, monkeypatch):
    (tmp_path / "heavy").mkdir()
    (tmp_path / "heavy/library.py").write_text("import time\ntime.sleep(0.3)\nvalue = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    use = {
        "target": lazy_loader.attach("heavy", submod_attrs={"library": ["value"]})[0],
        "args": ["value"],
        "daemon": True,
    }
    threading.Thread(**use).start()
    while "heavy.library" not in sys.modules:
        time.sleep(0.001)
    child = multiprocessing.get_context("fork").Process(**use)
    child.start()
    child.join(10)
    assert child.exitcode == 0


@pytest.mark.parametrize("use", ["score", "evaluate", "train"])
@pytest.mark.parametrize("start", [0, 30_000])
def test_the_limit_on_a_word_is_exact(model_file, use, start):
    call = lm.estimate_ngram if use == "train" else getattr(lm.load(model_file), use)
    call(["a " * start, "x" * 100_000], normalize=False)
    with pytest.raises(InputError, match="line 2: over 100,000 characters"):
        call(["a " * start, "x" * 100_001], normalize=False)


def arpa_model(tmp_path, *lines, head=""):
    (path := tmp_path / "model.arpa").write_text(head + ARPA.format(3 + len(lines), "\n".join(lines)), "utf-8")
    return lm.load(path)


def test_a_word_may_hold_a_no_break_space(tmp_path):
    model = arpa_model(tmp_path, "-0.5 10\xa0000", "-0.25 euros", "-2 10", "-2 000")
    assert model.score(["10\xa0000 euros", "10 000 euros"]) == pytest.approx([-1.75, -5.25])
    assert model.evaluate(["10\xa0000 euros"]).log10_probability == pytest.approx(-1.75)
    plain = arpa_model(tmp_path, "-0.25 euros", "-2 ten")
    assert plain.score(["ten\xa0euros"]) == pytest.approx([-3.25])


def test_rnnlms_commands_split_at_ascii_spaces_only(tmp_path, capsys):
    (text := tmp_path / "text").write_text("le prix\xa0: dix\n" * 30, "utf-8")
    flags = ["-rnnlm", str(tmp_path / "model"), "-test", str(text), "-debug", "2", "-device", "cpu"]
    rnnlm.main([*flags, "-train", str(text), "-hidden", "8", "-class", "2", "-max-iter", "1"])
    assert capsys.readouterr().out.count("\tprix\xa0:\n") == 30


def test_a_byte_order_mark_inside_an_arpa_file_is_part_of_its_word(tmp_path):
    model = arpa_model(tmp_path, "-2 \ufeffthe", "-0.5 the", head="\ufeff")
    assert {"the", "\ufeffthe"} < set(model.words)
    assert model.score(["the"]) == pytest.approx([-1.5])


def test_the_first_of_two_end_marks_counts(tmp_path):
    with pytest.warns(UserWarning, match="</s> twice"):
        assert arpa_model(tmp_path, "-4 </s>", "-0.5 the").score(["the"]) == pytest.approx([-1.5])


def test_arpa_refusals_name_the_remedy(tmp_path):
    for head in ("iARPA\n\n", "qARPA 1 256\n"):
        with pytest.raises(InputError, match="compile-lm --text=yes"):
            arpa_model(tmp_path, "-0.5 the", head=head)
    (path := tmp_path / "latin.arpa").write_text(ARPA.format(4, "-1 café"), "latin-1")
    with pytest.raises(InputError, match=r"line 8: .* --model-encoding"):
        lm.load(path)


def test_a_checkpoint_never_replaces_another_programs_file(tmp_path):
    (tmp_path / "model.checkpoint").write_text("notes")
    with pytest.raises(OutputError, match="is no recurrent language model"):
        lm.train(SENTENCES, tmp_path / "model", resume=False, **SMALL)
