import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, needs_data

from manystream import OptionError, lm
from manystream.lm.text.choosing import new_tokenizer
from manystream.lm.text.reading import Source

NORMALIZERS = {language: lm.Normalizer(language) for language in (None, "en", "zh")}
FRAGMENTS = [
    *"0127.,'’-:/%$ İßﬁ²é第年个點〇́‍",
    "  ",
    "Mr",
    "Dr.",
    "St.",
    "st",
    "million",
    "km",
    "<unk>",
    "[um]",
    "etc",
    "A",
    "s",
]
TEXTS = st.one_of(st.text(max_size=30), st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
PROSE = (
    "Mr. Hale paid $5 for it. “Is that all?” asked the well-known Dr. Watson, and left at 10:05 without a word. " * 3
)
SENTENCES = [
    "mister hale paid five dollars for it",
    "is that all asked the well known doctor watson and left at ten oh five without a word",
]


@pytest.mark.parametrize(
    ("language", "written", "said"),
    [
        (None, "„Die Straße“ — 3 Äpfel, l’été!", "die strasse 3 äpfel l'été"),
        ("en", "Don’t, Mrs. O'Neil-Smith: 'tis a café…", "don't missus o'neil smith tis a cafe"),
        ("en", "In 1984, 1,250 men", "in nineteen eighty four one thousand two hundred fifty men"),
        ("en", "the 1990s (21st): 3.5%", "the nineteen nineties twenty first three point five percent"),
        ("en", "$2.50 or $3 million", "two dollars fifty cents or three million dollars"),
        ("en", "<s> A <UNK> [noise] b </s>", "<s> a <unk> b </s>"),
        ("zh", "2015年，臺灣增長了3.5%。", "二零一五年 台湾增长了百分之三点五"),
        ("zh", "第2名有2个ＡＰＰ，共12,000元", "第二名有两个app 共一万二千元"),
    ],
)
def test_text_becomes_what_is_said(language, written, said):
    assert NORMALIZERS[language].normalize(written) == said


@settings(max_examples=400)
@given(TEXTS, st.sampled_from(list(NORMALIZERS)))
def test_normalizing_twice_changes_nothing(text, language):
    once = NORMALIZERS[language].normalize(text)
    assert NORMALIZERS[language].normalize(once) == once
    assert once.count("\n") == text.count("\n")


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14), st.sampled_from(list(NORMALIZERS)))
def test_a_piece_at_a_time_gives_the_same_units(pieces, language):
    normalizer, settled, pending = NORMALIZERS[language], [], ""
    for piece in pieces:
        start, pending = normalizer.settle(pending + piece)
        settled.append(start)
    cut = (lambda text: "".join(text.split())) if language == "zh" else str.split
    assert cut(" ".join([*settled, normalizer.normalize(pending)])) == cut(normalizer.normalize("".join(pieces)))


@pytest.mark.parametrize("layout", [str, lambda text: textwrap.fill(text, 45)], ids=["one line", "hard-wrapped"])
def test_paragraphs_are_cut_into_sentences(layout):
    assert NORMALIZERS["en"].sentences(layout(PROSE)) == SENTENCES * 3


def chosen(text, **options):
    tokenizer = new_tokenizer(Source(text).sample, options, "the text")
    return tokenizer.normalizes, tokenizer.language, tokenizer.unit


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (PROSE, {}, (True, "en", "word")),
        (PROSE, {"normalize": False}, (False, "en", "word")),
        ("mr. hale 's u.s. unit is n't worth $ N , he said .", {}, (False, "en", "word")),
        ("THE DOOR IS OPEN <UNK>", {}, (False, "en", "word")),
        ("THE DOOR IS OPEN", {"normalize": True, "language": "Chinese"}, (True, "zh", "word")),
        ("今天天气很好，我们去公园。", {}, (True, "zh", "char")),
        ("今天 天气 很 好 ， 我们 去 公园 。", {}, (False, "zh", "word")),
        ("今日は天気がいいですね。公園に行きましょう。", {}, (True, None, "char")),
        ("Der Hund, der bellt, beißt nicht.", {}, (True, None, "word")),
    ],
)
def test_only_raw_prose_is_normalized_by_default(text, options, expected):
    assert chosen([text], **options) == expected


@needs_data
def test_real_corpora_are_told_apart():
    assert chosen(DATA / "ptb/ptb.train.txt.xz")[0] is False
    assert chosen(DATA / "books/books.txt.xz")[:2] == (True, "en")
    assert chosen(DATA / "chinese-news/news.txt.xz")[:2] == (True, "zh")


def test_a_language_without_rules_is_refused():
    with pytest.raises(OptionError, match="--language de has no rules; choose en or zh"):
        lm.estimate_ngram([PROSE], language="de")
