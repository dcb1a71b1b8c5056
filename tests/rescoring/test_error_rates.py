import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manystream import InputError
from manystream.rescoring import align, compare, error_rate, oracle_rate, read_transcripts
from manystream.rescoring.error_rates import draw_alignment

WORDS = st.sampled_from(["a", "b", "ab", "cat", "Cat"])
PAIRS = st.lists(
    st.tuples(st.lists(WORDS, min_size=1, max_size=12), st.lists(WORDS, max_size=12)), min_size=1, max_size=6
)


@settings(max_examples=300)
@given(PAIRS, st.sampled_from(["word", "char"]))
def test_counts_agree_with_jiwer(pairs, unit):
    jiwer = pytest.importorskip("jiwer")
    references, hypotheses = (
        [(" " if unit == "word" else "").join(words) for words in side] for side in zip(*pairs, strict=True)
    )
    wanted = (jiwer.process_words if unit == "word" else jiwer.process_characters)(references, hypotheses)
    found = error_rate(references, hypotheses, unit=unit, normalize=False)
    assert found.error_rate == pytest.approx(wanted.wer if unit == "word" else wanted.cer)
    assert (found.substitutions, found.deletions, found.insertions) == (
        wanted.substitutions,
        wanted.deletions,
        wanted.insertions,
    )


@given(PAIRS)
def test_an_alignment_spells_both_sides_with_the_fewest_errors(pairs):
    for wanted, found in pairs:
        row = list(range(len(found) + 1))
        for index, word in enumerate(wanted, 1):
            above, row = row, [index]
            for at, other in enumerate(found):
                row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
        columns = align(" ".join(wanted), " ".join(found), normalize=False)
        assert [[word for word in side if word] for side in zip(*columns, strict=True)] == [wanted, found]
        assert sum(a != b for a, b in columns) == row[-1]


@pytest.mark.parametrize("unit", ["char", "mixed", None])
def test_a_chinese_character_or_an_english_word_is_one_unit(unit):
    found = error_rate(["我 很 喜欢 python 语言"], ["我很喜欢pithon语言啊"], unit=unit)
    assert (found.length, found.substitutions, found.deletions, found.insertions) == (7, 1, 0, 1)


def test_normalizing_ignores_case_and_punctuation():
    pair = ["don't stop the u.s ok 你好"], ["“Don’t” STOP, the U.S. -- ＯＫ 你好。"]
    assert error_rate(*pair, normalize=True).error_rate == 0 < error_rate(*pair, normalize=False).error_rate


@pytest.mark.parametrize(
    ("reference", "hypothesis", "normalized", "errors"),
    [
        ("open the door", "Open the door.", True, 0),
        ("OPEN THE DOOR", "open the door", True, 0),
        ("Open the door", "Open the door!", True, 0),
        ("IT COST MISTER HALE FIVE DOLLARS", "It cost Mr. Hale $5.", True, 0),
        ("经济 总量 增长 百分之 五", "經濟總量增長5%。", True, 0),
        ("经济 总量 增长 百分之 五", "經濟總量增長5%", True, 0),
        ("Open the door.", "Open the Door!", False, 1),
        ("open the <UNK> door", "open the door", False, 1),
        ("open the well-known door", "open the well known door", False, 2),
    ],
)
def test_case_and_punctuation_are_ignored_if_only_one_side_has_them(reference, hypothesis, normalized, errors):
    found = error_rate([reference], [hypothesis])
    assert (found.normalized, found.substitutions + found.deletions + found.insertions) == (normalized, errors)


def test_unpaired_utterances_are_reported():
    found = error_rate({"1": "a b", "2": "c d e", "3": ""}, {"1": "a b", "3": "x", "4": "y"})
    assert (found.deletions, found.insertions, found.length, found.missing, found.extra) == (3, 1, 5, ("2",), ("4",))
    for references, hypotheses, message in [
        ({"1": "a"}, {"2": "a"}, "no id is in both"),
        (["a"], [], "0 hypotheses"),
        ([""], ["a"], "no words"),
    ]:
        with pytest.raises(InputError, match=message):
            error_rate(references, hypotheses)


def test_the_oracle_takes_each_lists_closest():
    assert oracle_rate({"1": "a b c", "2": "d"}, {"1": ["x", "a b", "a"], "2": []}).error_rate == 2 / 4


def test_the_bootstrap_interval_is_that_of_the_normal_approximation():
    before, after = np.random.default_rng(0).binomial(10, [0.3, 0.27], (2000, 2)).T
    first, second = (["x " * errors + "a " * (10 - errors) for errors in side] for side in (before, after))
    found, change = compare(["a " * 10] * 2000, first, second), (after - before) / 10
    margin = 1.96 * change.std() / 2000**0.5
    assert found.interval == pytest.approx((change.mean() - margin, change.mean() + margin), abs=margin / 15)
    assert found.relative == pytest.approx(after.sum() / before.sum() - 1)
    assert found.probability_of_improvement > 0.99
    assert compare(["a b"] * 9, ["a"] * 9, ["a"] * 9).interval == (0, 0)


def test_wide_characters_line_up():
    assert draw_alignment([("猫", "a"), (None, "bc"), ("d", "d")]) == "REF: 猫 ** d\nHYP: a  bc d\n     S  I"


def test_transcript_files(tmp_path):
    for text in ("\ufeffu1\ta b\r\n\r\nu2\r\n", "a b (u1)\n(u2)\n"):
        (tmp_path / "text").write_bytes(text.encode())
        assert read_transcripts(tmp_path / "text") == {"u1": "a b", "u2": ""}
    (tmp_path / "text").write_text("u1 a\n\nu1 b\n")
    with pytest.raises(InputError, match="line 3: the id u1 is also on line 1"):
        read_transcripts(tmp_path / "text")
