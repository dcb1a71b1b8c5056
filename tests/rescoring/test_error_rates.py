import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from manystream import InputError
from manystream.lm.text.scripts import UNSPACED
from manystream.rescoring import align, compare, error_rate, oracle_rate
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
    expected = (jiwer.process_words if unit == "word" else jiwer.process_characters)(references, hypotheses)
    actual = error_rate(references, hypotheses, unit=unit, normalize=False)
    assert actual.error_rate == pytest.approx(expected.wer if unit == "word" else expected.cer)
    assert (actual.substitutions, actual.deletions, actual.insertions) == (
        expected.substitutions,
        expected.deletions,
        expected.insertions,
    )


@given(PAIRS)
def test_an_alignment_spells_both_sides_with_the_fewest_errors(pairs):
    for expected, actual in pairs:
        row = list(range(len(actual) + 1))
        for index, word in enumerate(expected, 1):
            above, row = row, [index]
            for column, other in enumerate(actual):
                row.append(min(above[column] + (word != other), above[column + 1] + 1, row[column] + 1))
        columns = align(" ".join(expected), " ".join(actual), normalize=False)
        assert [[word for word in side if word] for side in zip(*columns, strict=True)] == [expected, actual]
        assert sum(a != b for a, b in columns) == row[-1]


@pytest.mark.parametrize("unit", ["char", "mixed", None])
def test_a_chinese_character_or_an_english_word_is_one_unit(unit):
    actual = error_rate(["我 很 喜欢 python 语言"], ["我很喜欢pithon语言啊"], unit=unit)
    assert (actual.length, actual.substitutions, actual.deletions, actual.insertions) == (7, 1, 0, 1)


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
    actual = error_rate([reference], [hypothesis])
    assert (actual.normalized, actual.substitutions + actual.deletions + actual.insertions) == (normalized, errors)


def test_unpaired_utterances_are_reported():
    actual = error_rate({"1": "a b", "2": "c d e", "3": ""}, {"1": "a b", "3": "x", "4": "y"})
    assert (actual.deletions, actual.insertions, actual.length, actual.missing, actual.extra) == (
        3,
        1,
        5,
        ("2",),
        ("4",),
    )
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
    actual, change = compare(["a " * 10] * 2000, first, second), (after - before) / 10
    margin = 1.96 * change.std() / 2000**0.5
    assert actual.interval == pytest.approx((change.mean() - margin, change.mean() + margin), abs=margin / 15)
    assert actual.relative == pytest.approx(after.sum() / before.sum() - 1)
    assert actual.probability_of_improvement > 0.99
    assert compare(["a b"] * 9, ["a"] * 9, ["a"] * 9).interval == (0, 0)


def test_wide_characters_line_up():
    assert draw_alignment([("猫", "a"), (None, "bc"), ("d", "d")]) == "REF: 猫 ** d\nHYP: a  bc d\n     S  I"


@pytest.mark.parametrize(
    ("references", "hypotheses", "options", "errors", "length"),
    [
        (["<s> open the door </s>"], ["open the door"], {}, 0, 3),
        (["we { um / uh / @ } left"], ["we uh left"], {}, 0, 3),
        (["안녕하세요 여러분", "美 대통령"], ["안녕하세오 여러분", "美 대통령"], {"unit": "char"}, 1, 12),
        (["the sign says 美"], ["the sigh says 美"], {"unit": "char"}, 1, 12),
        (["ຂ້ອຍມັກກິນເຂົ້າໜຽວ"], ["ຂ້ອຍມັກກິນເຂົ້າໜຽນ"], {}, 1, 18),
        (["你好", "开灯"], ["你好", "关灯"], {}, 1, 4),
        (["我们 打开 空调"], ["我们 打开 空条"], {}, 1, 3),
        (["please open the 配置文件 for me now"], ["please open the 配置文建 for me now"], {}, 1, 10),
        (["izmir çok sıcak"], ["İzmir çok sıcak."], {"normalize": True}, 0, 3),
        (["row level locks"], ["Row-level locks"], {"normalize": True}, 0, 3),
        (["मैं हिंदी बोलता हूँ"], ["मैं हिंदी बोलती हूँ।"], {}, 1, 4),
        (["un caf\u00e9"], ["un cafe\u0301"], {}, 0, 2),
    ],
)
def test_units_suit_the_script(references, hypotheses, options, errors, length):
    actual = error_rate(references, hypotheses, **options)
    assert (actual.substitutions + actual.deletions + actual.insertions, actual.length) == (errors, length)


def test_the_order_of_the_utterances_does_not_choose_the_unit():
    texts = ["good morning"] * 1500 + ["今天天气很好我们出去走走吧"] * 1500
    assert error_rate(texts, texts).unit == error_rate(texts[::-1], texts[::-1]).unit == "char"


def test_every_script_that_unicode_breaks_by_dictionary_counts_as_unspaced():
    letters = regex.findall(r"\p{Line_Break=Complex_Context}", "".join(map(chr, range(0x20000))))
    assert len(letters) > 600
    assert all(map(UNSPACED.match, letters))
