"""N-gram models against a plain estimator and a plain reader, both written from the definitions."""

import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, needs_data, zipf_sentences

from manystream import InputError, OptionError, lm
from manystream.kernels.arpa import cpu, reference
from manystream.lm.base import predictor_of

ARPA = """made by hand
\\data\\
ngram 1=5
ngram 2=3
ngram 3=2
ngram 4=1

\\1-grams:
-1.0\t<unk>
-99\t<s>\t-0.5
-0.7\t</s>
-0.4\ta\t-0.25
-6e-1\t猫\t-.125

\\2-grams:
-0.3\t猫 </s>
-0.2\t<s> a\t-0.1
-0.9\ta 猫\t+0.3

\\3-grams:
-0.05\t<s> a 猫
-0.15\ta a 猫\t-2E-1

\\4-grams:
-0.01\t猫 猫 a </s>

\\end\\
"""


def plain_scores(text, sentence):
    entries, order = {}, 0
    for line in text.split("\\1-grams:")[1].splitlines():
        if "\t" in line:
            score, words, *backoff = line.split("\t")
            entries[tuple(words.split())] = float(score), float(backoff[0]) if backoff else 0
            order = max(order, len(words.split()))

    def score(words):
        return entries[words][0] if words in entries else entries.get(words[:-1], (0, 0))[1] + score(words[1:])

    words = ("<s>", *(word if (word,) in entries else "<unk>" for word in sentence), "</s>")
    return [score(words[max(0, end - order) : end]) for end in range(2, len(words) + 1)]


def load(tmp_path, text):
    (tmp_path / "model.arpa").write_bytes(text.encode())
    return lm.load(tmp_path / "model.arpa")


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    """Its 3-gram 'a a 猫' and its 4-gram lack prefixes."""
    return load(tmp_path_factory.mktemp("arpa"), ARPA)


@given(st.lists(st.lists(st.sampled_from(["a", "猫", "z"]), max_size=7), min_size=1, max_size=5))
def test_scores_follow_the_back_off_rule(pruned, sentences):
    for sentence, pairs in zip(sentences, pruned.score_words(sentences), strict=True):
        wanted = plain_scores(ARPA, sentence)
        np.testing.assert_allclose([score + 4 * (word == "z") for word, score in pairs], wanted, atol=1e-6)
        predictor = predictor_of(pruned)
        histories, state = predictor.histories(), np.array([0])
        for code, score in zip(predictor.vocabulary.codes([*sentence, "</s>"])[:, None], wanted, strict=True):
            assert histories.losses(state, code)[0] == pytest.approx(-score * math.log(10), abs=1e-5)
            state = histories.extend(state, code)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", "  ").replace("\n", " \n\n").rstrip(),
        lambda text: text.replace("<unk>", "<UNK>").replace("ngram 1=5", "ngram  1 = 5").replace("-99", "-inf"),
    ],
)
def test_files_as_other_tools_write_them(tmp_path, pruned, change):
    lines = ["a a 猫 z", "猫 猫 a"]
    np.testing.assert_array_equal(load(tmp_path, change(ARPA)).score(lines), pruned.score(lines))


@pytest.mark.parametrize("name", ["copy.arpa", "copy.arpa.gz", "copy.xz"])
def test_a_saved_model_is_the_same(tmp_path, pruned, name):
    pruned.save(tmp_path / name)
    copy, lines = lm.load(tmp_path / name), ["a a 猫 z", "猫 猫 a"]
    assert copy.counts == pruned.counts == (5, 3, 2, 1)
    np.testing.assert_allclose(copy.score(lines), pruned.score(lines), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.9\ta 猫", "nan\ta 猫", "line 18: a log probability"),
        ("-0.9\ta 猫", "0.9\ta 猫", "line 18: a log probability"),
        ("-0.4\ta", "NaN\ta", "line 12: a log probability"),
        ("a 猫\t+0.3", "a dog", "line 18: it uses a word"),
        ("a 猫\t+0.3", "a", "line 18: a line must hold"),
        ("a 猫\t+0.3", "a 猫 0 0", "line 18: a line must hold"),
        ("a 猫\t+0.3", "<s> a", "'<s> a' is listed twice"),
        ("ngram 2=3", "ngram 2=4", "has 3 2-grams, and the header says 4"),
        ("\\3-grams:", "\\5-grams:", "line 20: expected"),
        ("-0.7\t</s>", "-0.7\tb", "no </s>"),
        ("\\data\\", "", "not a manystream model"),
    ],
)
def test_a_damaged_file_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"model.arpa.*{message}"):
        load(tmp_path, ARPA.replace(old, new))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for size in range(len(ARPA) - 1):
        with pytest.raises(InputError, match=r"model\.arpa"):
            load(tmp_path, ARPA[:size])


def test_pruning_and_merging_supply_missing_prefixes_and_suffixes(tmp_path, pruned):
    for result in (pruned.prune(threshold=0), lm.merge_ngrams([pruned])):
        result.save(tmp_path / "whole.arpa")
        text = (tmp_path / "whole.arpa").read_text("utf-8")
        assert "-0.010000\t猫 猫 a </s>\n" in text
        assert "-0.950000\t猫 a </s>" in text
        assert "-0.725000\t猫 猫" in text


def test_perplexity_under_a_closed_vocabulary(tmp_path):
    model = load(tmp_path, ARPA.replace("-1.0\t<unk>\n", "").replace("1=5", "1=4"))
    found = model.evaluate(["a z"])
    assert (found.oov, found.perplexity_without_oov) == (1, pytest.approx(10 ** ((0.2 + 0.7) / 2)))
    assert found.perplexity == pytest.approx(10 ** ((0.2 + 5 + 0.7) / 3))


@given(st.lists(st.tuples(st.floats(-120, 0, width=32), st.floats(-9, 9, width=32), st.integers(0, 2)), max_size=9))
def test_lines_match_the_reference(rows):
    words, table = ["a", "猫", "x" * 70], np.array(rows).reshape(-1, 3)
    ids, numbers = (
        np.column_stack([table[:, 2], 2 - table[:, 2]]).astype(np.int32),
        table.T[:2].astype(np.float32).copy(),
    )
    ours, plain = (module.Lines([word.encode() for word in words]) for module in (cpu, reference))
    text = plain.format(cpu.Entries(ids, *(numbers + 0)))
    assert ours.format(cpu.Entries(ids, *numbers)) == text
    found, wanted = (lines.parse(text + b"\n \n", 2) for lines in (ours, plain))
    assert found[1:] == wanted[1:]
    for mine, theirs in zip(found.entries, wanted.entries, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-6)


def plain_kneser_ney(sentences, order, cutoffs):
    lines = [("<s>", *sentence, "</s>") for sentence in sentences]
    counts = Counter(line[i : i + n] for line in lines for n in range(1, order + 1) for i in range(len(line) - n + 1))
    del counts[("<s>",)]
    before = Counter(gram[1:] for gram in counts)
    adjusted = {
        gram: count if len(gram) == order or gram[0] == "<s>" else before[gram] for gram, count in counts.items()
    }
    words = {gram for gram in counts if len(gram) == 1} | {("<unk>",)}

    @cache
    def discounts(n):
        seen = Counter(count for gram, count in adjusted.items() if len(gram) == n)
        if all(seen[k] for k in (1, 2, 3)):
            found = [k - (k + 1) * seen[1] / (seen[1] + 2 * seen[2]) * seen[k + 1] / seen[k] for k in (1, 2, 3)]
            if min(found) > 0:
                return found
        return 0.5, 1, 1.5

    def chance(gram):
        if not gram:
            return 1 / len(words)
        family = {other: count for other, count in adjusted.items() if other[:-1] == gram[:-1]}
        kept = {
            other: count - discounts(len(gram))[min(count, 3) - 1]
            for other, count in family.items()
            if counts[other] > cutoffs[len(gram) - 1]
        }
        total = sum(family.values()) or 1
        return kept.get(gram, 0) / total + (1 - sum(kept.values()) / total) * chance(gram[1:])

    return chance


@pytest.mark.parametrize("cutoffs", [[0], [0, 0], [0, 0, 0], [0, 0, 1, 2], [0, 1, 1], [0, 999]], ids=str)
@pytest.mark.parametrize("size", [1, 4, 200])
def test_estimates_follow_the_definition_and_sum_to_one(tmp_path, size, cutoffs):
    text, order = zipf_sentences(size), len(cutoffs)
    lm.estimate_ngram(text, tmp_path / "model", order=order, cutoffs=cutoffs)
    model, chance = lm.load(tmp_path / "model"), plain_kneser_ney(text, order, cutoffs)
    for sentence in [*text[:3], *zipf_sentences(4, seed=1)]:
        words = ("<s>", *(word if word in model.words else "<unk>" for word in sentence), "</s>")
        wanted = sum(math.log10(chance(words[max(0, end - order) : end])) for end in range(2, len(words) + 1))
        assert model.score([sentence])[0] == pytest.approx(wanted - 4 * words.count("<unk>"), abs=2e-5)
        followed = model.score_words([[*sentence[:2], word] for word in model.words])
        assert sum(10 ** pairs[len(sentence[:2])][1] for pairs in followed) == pytest.approx(1, abs=1e-5)


def test_running_text_in_blocks_is_the_sum_of_its_sentences(monkeypatch, tmp_path):
    monkeypatch.setattr("manystream.runtime.files._BLOCK_CHARACTERS", 7)
    model, text = lm.estimate_ngram(zipf_sentences(200), order=4), zipf_sentences(30, seed=1)
    path = tmp_path / "text"
    path.write_text("\n".join(map(" ".join, text)))
    assert model.evaluate(path).log10_probability == pytest.approx(model.score(text).sum())


def test_a_character_model_says_so_in_its_file(tmp_path):
    lm.estimate_ngram(["abc", "cab"], tmp_path / "model", unit="char")
    assert lm.load(tmp_path / "model").evaluate(["bca"]).tokens == 4


@pytest.mark.parametrize("options", [{"order": 0}, {"cutoffs": [1]}, {"cutoffs": [0, 2, 1]}, {"cutoffs": []}], ids=str)
def test_bad_options(options):
    with pytest.raises(OptionError, match="--"):
        lm.estimate_ngram(["a b"], **options)


@needs_data
def test_the_published_five_gram_perplexity():
    model = lm.estimate_ngram(DATA / "ptb/ptb.train.txt.xz", order=5)
    assert model.perplexity(DATA / "ptb/ptb.test.txt.xz") == pytest.approx(141.2, rel=0.01)
