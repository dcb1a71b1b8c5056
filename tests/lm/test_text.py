"""Text as users save it, vocabularies, and streams."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manystream import InputError, OptionError
from manystream.kernels.numbering import cpu as numbering
from manystream.kernels.numbering import reference as plain_numbering
from manystream.lm.text import data, reading
from manystream.lm.text.corpus import Corpus, number_all_words
from manystream.lm.text.numbered import Numbered, join_as_lines
from manystream.lm.text.reading import Source
from manystream.lm.text.scripts import looks_unsegmented
from manystream.lm.text.streams import Streams
from manystream.lm.text.tokenizer import Tokenizer
from manystream.runtime import files

WORDS = Tokenizer("word")
CLEAN = "the cat sat\n猫 坐 <unk> é\nthe end\n"
TOKENS = ["the", "cat", "sat", "</s>", "猫", "坐", "<unk>", "é", "</s>", "the", "end", "</s>"]


def numbered(sentences, options):
    counted = data.count_words(Source(sentences), WORDS, lambda tokens, _: data.held_out_size(tokens, 1))
    return data.assemble(counted, None, WORDS, data.vocabulary_of(counted.words, counted.counts, WORDS, options, ""))


def read(source, unit="word", encoding="utf-8"):
    corpus, words = number_all_words(Source(source, encoding), Tokenizer(unit))
    return [words[index] for index in corpus.read(slice(None))]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("clean.txt", CLEAN.encode(), "utf-8"),
        ("windows.txt", CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "utf-8"),
        ("old-mac.txt", CLEAN.replace("\n", "\r").encode(), "utf-8"),
        ("joined.txt", CLEAN.replace("\n", "\n\ufeff").encode(), "utf-8"),
        ("no-last-break.txt", CLEAN.rstrip().encode(), "utf-8"),
        ("blank-lines.txt", ("\n" + CLEAN.replace("\n", "\n \n\n")).encode(), "utf-8"),
        ("spaces.txt", CLEAN.replace(" ", "\t\u3000\u00a0").encode(), "utf-8"),
        ("marked.txt", "<s> the cat sat </s>\n<S> 猫 坐 <UNK> é </S> <s> the end </s>\n".encode(), "utf-8"),
        ("chinese.txt", CLEAN.encode("gb18030"), "gb18030"),
        ("notepad.txt", CLEAN.encode("utf-16"), "utf-16"),
        ("text.gz", gzip.compress(CLEAN.encode()), "utf-8"),
        ("TEXT.BZ2", bz2.compress(CLEAN.encode()), "utf-8"),
        ("a*b::[c].xz", lzma.compress(CLEAN.encode()), "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_users_save_them(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    assert read(str(tmp_path / name), encoding=encoding) == TOKENS
    assert read([tmp_path / name] * 2, encoding=encoding) == TOKENS * 2


def test_lists_and_generators():
    assert read(CLEAN.splitlines(keepends=True)) == read(line.split() for line in CLEAN.splitlines()) == TOKENS


def test_characters_ignore_segmentation():
    expected = ["今", "天", "<unk>", "好", "<", "</s>"]
    assert read(["今天<unk>好<"], "char") == read(["<s> 今天 <unk> 好< </s>"], "char") == expected


@pytest.mark.parametrize(
    ("line", "unsegmented"),
    [("今天天气很好，我们去公园。", True), ("今天 天气 很 好 ， 我们 去 公园 。", False), ("plain words", False)],
)
def test_unsegmented_text_is_recognised_and_still_read_whole(line, unsegmented):
    source = Source([line] * 3)
    assert looks_unsegmented(source.sample(1000)[0]) == unsegmented
    assert sum(map(len, source.tokens("word"))) == 3 * (len(line.split()) + 1)


@given(st.lists(st.sampled_from(["a", "bc", "猫", " ", "\n", "\r\n", "<unk>", "</s>", "<"])), st.integers(1, 7))
def test_block_edges_change_nothing(tmp_path_factory, pieces, block):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_bytes("".join(["x", *pieces]).encode())
    whole = [read(path, unit) for unit in ("word", "char")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK_CHARACTERS", block)
        assert [read(path, unit) for unit in ("word", "char")] == whole


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"", "holds no words"),
        ("marks.txt", b"\n<s> </s>\n", "holds no words"),
        ("gbk.txt", b"fine\n" * 70_000 + "中文".encode("gbk"), "line 70001: not valid utf-8.*--encoding"),
        ("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "line 3: binary data"),
        ("utf16.txt", CLEAN.encode("utf-16"), "line 1: .*--encoding utf-16"),
        ("cut.gz", gzip.compress(CLEAN.encode())[:-9], "cannot be decompressed"),
        ("plain.xz", CLEAN.encode(), "cannot be decompressed"),
        ("plain.bz2", CLEAN.encode(), "cannot be decompressed"),
        ("texts.zip", b"PK", "zip archive"),
        ("one-word.txt", b"x" * 3 * reading.MAX_WORD_LENGTH, "line 1: .*--unit char"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_paths_and_sentences_are_never_confused(text_file):
    with pytest.raises(InputError, match="put sentences in a list"):
        Source("the cat sat")
    with pytest.raises(InputError, match=r"pathlib\.Path"):
        Source([str(text_file)])
    with pytest.raises(OptionError, match="--encoding"):
        read(text_file, encoding="klingon")


@pytest.mark.parametrize(
    ("options", "words", "counts"),
    [
        ({}, "</s> a b c <unk>", [2, 3, 2, 1, 0]),
        ({"min_count": 2}, "</s> a b <unk>", [2, 3, 2, 1]),
        ({"max_vocab": 3}, "</s> <unk> a", [2, 3, 3]),
        ({"vocab": "<s> 0\nc 1\r\n\nnew 2\nb 3\nc 4"}, "</s> <unk> b c new", [2, 3, 2, 1, 0]),
    ],
)
def test_vocabulary(tmp_path, options, words, counts):
    if "vocab" in options:
        (tmp_path / "words.txt").write_text(options["vocab"])
        options = {"vocab": tmp_path / "words.txt"}
    corpora = numbered(["c b a", "a b a"], options)
    assert corpora.vocabulary.words == tuple(words.split())
    assert corpora.vocabulary.counts.tolist() == corpora.train.counts(len(counts)).tolist() == counts


def test_held_out_sentences_are_whole_and_not_trained_on():
    corpora = numbered([f"n{i} a b" for i in range(8000)], {})
    valid = corpora.valid.read(slice(None)).reshape(-1, 4)
    assert corpora.valid_oov_rate == 0.25
    assert len(corpora.train) + valid.size == 32000
    assert valid.size == pytest.approx(1600, abs=16)
    assert {" ".join(corpora.vocabulary.words[i] for i in row) for row in valid} == {"<unk> a b </s>"}


@given(st.lists(st.integers(1, 300), min_size=1, max_size=30), st.integers(1, 9), st.integers(1, 7), st.integers(0, 99))
def test_streams_predict_every_token_once_from_the_one_before(lengths, count, steps, offset):
    ids = np.arange(1, sum(lengths) + 1)
    ids[np.cumsum(lengths) - 1] = 0
    streams = Streams(Corpus([ids], "text"), min(count, len(ids)), steps, offset)
    parts = [streams.windows(first, 3) for first in range(0, streams.window_count, 3)]
    pairs = [pair for part in parts for pair in zip(part.inputs[part.live], part.targets[part.live], strict=True)]
    assert sorted(pairs) == sorted(zip(np.roll(ids, 1), ids, strict=True))


def test_streams_hold_whole_sentences_with_almost_no_padding():
    lengths = np.random.default_rng(0).integers(2, 60, 10_000)
    ids = np.ones(lengths.sum(), int)
    ids[np.cumsum(lengths) - 1] = 0
    streams = Streams(Corpus([ids], "text"), 32, 16, offset=12345)
    windows = streams.windows(0, streams.window_count)
    assert (windows.inputs[0, :32] == 0).all()
    assert windows.live.mean() > 0.99


@given(st.text("ab猫 \t\n\r\x1c\xa0\u3000\x01", max_size=60))
def test_compiled_numbering_splits_as_python_does(text):
    actual, expected = (module.number(f"{text}\n".encode()) for module in (numbering, plain_numbering))
    assert (actual[0], actual[1].tolist()) == (expected[0], expected[1].tolist())
    words, numbers = Numbered.from_text(join_as_lines([text, "a"]))
    assert [words[number] for number in numbers] == [*text.split(), "\0", "a", "\0"]
