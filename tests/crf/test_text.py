"""Models that take raw text: their corpora, their results, and users' dictionaries."""

import json
import pickle
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage, change_contents
from hypothesis import given
from hypothesis import strategies as st
from tagging import news_lines
from typer.testing import CliRunner

from manystream import InputError, OptionError, crf
from manystream.cli.crf import app
from manystream.crf.run import Run
from manystream.crf.text.corpora import read_corpus
from manystream.kernels.segmentation import reference

STORED = Path(__file__).with_name("stored")
SENTENCE = "1998年12月，张小平在北京研究云计算。"
WORDS = ["1998年", "12月", "，", "张", "小平", "在", "北京", "研究", "云", "计算", "。"]
TAGS = ["t", "t", "w", "nr", "nr", "p", "ns", "v", "n", "v", "w"]
ALPHABET = "我们在北京大学看书研究云计算年月，。１2aB \t\n\u3000\u0301\u200d😀龘"


@pytest.fixture(scope="module")
def models():
    return {task: crf.train(news_lines(80), task=task, threads=1).model for task in ("words", "tags", "entities")}


def paragraphs(tmp_path, text, task, name="corpus.txt"):
    (tmp_path / name).write_text(text, "utf-8")
    return read_corpus(tmp_path / name, None, task, "auto", "utf-8", "upos").paragraphs


def test_each_task_takes_raw_text_of_either_width(models):
    assert models["words"].words(SENTENCE) == models["tags"].words(SENTENCE) == WORDS
    assert models["tags"].tagged_words(SENTENCE) == list(zip(WORDS, TAGS, strict=True))
    assert models["entities"].entities(" " + SENTENCE) == [("张小平", "nr", 10, 13), ("北京", "ns", 14, 16)]
    assert models["entities"].entities("今天，北京大学在家学习。") == [("北京大学", "nt", 3, 7)]
    assert models["words"].words("１９９８年１２月,") == ["１９９８年", "１２月", ","]
    assert (models["words"].words(" \n"), models["tags"].tagged_words(""), models["entities"].entities("")) == ([],) * 3


@given(st.text("我们在北京大学看书研究云计算年月，。龘", min_size=1, max_size=30))
def test_the_fast_tables_give_the_crfs_own_best_path(models, text):
    model = models["words"]
    marks = [mark for word in model.words(text) for mark in ("S" if len(word) == 1 else f"B{'M' * (len(word) - 2)}E")]
    best = model.tag(text, constrain=True)
    assert model.log_probability(text, marks) == pytest.approx(model.log_probability(text, best), abs=1e-3)


@given(st.text(ALPHABET, max_size=14), st.lists(st.text("北京大学云计ab ", min_size=1, max_size=4), max_size=5))
def test_the_kernel_cuts_as_the_reference_does(models, text, listed):
    segmenter, dictionary = models["words"]._text_tagger.segmenter, crf.Dictionary(f"{word} 1" for word in listed)
    for words, trie in ((None, None), (dictionary, dictionary._trie)):
        actual = segmenter.cut(text, "|", words)
        assert actual == reference.WordCutter(segmenter._weights, segmenter._facts).cut(text, "|", trie)
        assert "".join(actual.replace("|", "").split()) == "".join(text.split())


def test_letters_digits_and_emoji_stay_whole_and_a_long_text_is_cut_as_its_lines_are(models):
    words = models["words"].words("在Beijing University看20031书cafe\u0301s👩\u200d🔬\0")
    assert all(any(part in word for word in words) for part in ("Beijing", "20031", "cafe\u0301s", "👩\u200d🔬", "\0"))
    assert not any(" " in word for word in words)
    assert models["words"].words((SENTENCE + "\n") * 2000) == WORDS * 2000


@pytest.mark.parametrize("line", ["云计算", "云计算 5", "云计算 5 nz", "云计算\tnz", "云计算,5,nz", "云计算 nz 5"])
def test_a_dictionary_keeps_words_whole(tmp_path, models, line):
    (path := tmp_path / "words.txt").write_text(f"\ufeff{line}\r\n\r\n北京研究 0\r\n", "utf-8")
    assert models["words"].words(SENTENCE, dictionary=path) == [*WORDS[:8], "云计算", "。"]
    word, tag = models["tags"].tagged_words(SENTENCE, dictionary=crf.Dictionary(path))[8]
    assert (word, tag == "nz") == ("云计算", "nz" in line)


def test_listed_words_match_in_any_width_and_case_but_not_inside_a_latin_word(models):
    def cut(text, *listed):
        return models["words"].words(text, dictionary=listed)

    assert "ＡＩ研究" in cut("在ＡＩ研究", "ai研究")
    assert cut("Edu  Trust认证", "Edu Trust认证 2000") == ["Edu Trust认证"]
    assert cut("New York", "New York") == ["New York"]
    assert cut("MAIL", "AI") == ["MAIL"]
    assert "99书" not in cut("看99书", "36书")
    assert cut("研究云计算", "研究云", "研究", "云计算") in (["研究", "云计算"],)  # it has more inside listed words


def test_peoples_daily_as_it_is_published(tmp_path):
    line = (
        "19980101-01-001-001/m  [中央/n  电视台/n]nt  记者/n  王{wang2}/nr  刚/nr  李/nr  红/nr  [/w  1/2/m  ]/w  //w"
    )
    [tagged] = paragraphs(tmp_path, f"\n{line}\n\n", "tags")
    assert tagged.words == ["中央", "电视台", "记者", "王", "刚", "李", "红", "[", "1/2", "]", "/"]
    [named] = paragraphs(tmp_path, line.replace("]nt", "]/nt"), "entities")
    assert named.entities == [("中央电视台", "nt", 0, 5), ("王刚", "nr", 7, 9), ("李红", "nr", 9, 11)]


@pytest.mark.parametrize(
    "text",
    [
        '{"text": "Go to New York", "entities": [[6, 14, "LOC"]]}',
        '{"id": 1, "text": "Go to New York", "label": [[5, 14, "LOC"]]}',
        '{"text": "Go to New York", "spans": [{"start": 6, "end": 14, "label": "LOC"}]}',
        '{"text": "Go to New York", "label": {"LOC": {"New York": [[6, 13]]}}}',
        '[{"text": "Go to New York",\n "entities": '
        '[{"start_idx": 6, "end_idx": 13, "type": "LOC", "entity": "New York"}]}]',
        "Go/O to/O New/B-LOC York/I-LOC",
        "Go/O to/O New/LOC York/LOC",
        "Go O\nto O\nNew B-LOC\nYork I-LOC\n",
    ],
)
def test_entities_in_each_layout(tmp_path, text):
    [paragraph] = paragraphs(tmp_path, text, "entities")
    assert (paragraph.text, paragraph.entities) == ("Go to New York", [("New York", "LOC", 6, 14)])


@pytest.mark.parametrize(
    "text", ["我们 看 书\n", "我们\u3000看  书\n", "我们/r 看/v 书/n\n", "我 B\n们 E\n看 S\n书 S\n"]
)
def test_words_in_each_layout(tmp_path, text):
    assert paragraphs(tmp_path, text, "words")[0].words == ["我们", "看", "书"]


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("我们 在 看 书\n他 看 书\n学生 在 家 学习 。\n", "words"),
        ("我们 看 书\n学生 看 书\n书 在 家\n", "words"),
        ("The/at cat/nn sat/vbd ./.\n", "tags"),
        ('{"text": "Rome", "entities": [[0, 4, "LOC"]]}', "entities"),
        ("猫 名词\n跑 动词\n\n狗 名词\n", None),
        ("and/or CC\n1/2 CD\n", None),
        ("我 B\n们 E\n", None),
    ],
)
def test_the_task_follows_from_the_file(tmp_path, text, task):
    (tmp_path / "data").write_text(text, "utf-8")
    assert crf.train(tmp_path / "data", max_iterations=1).model.task == task


def test_english_is_cut_at_spaces_and_punctuation_only():
    records = [{"text": f"{who} flew to {city}.", "entities": [[len(who) + 9, len(who + city) + 9, "LOC"]]}
               for who in ("Ann", "They", "Bob") for city in ("Rome", "New York", "Oslo")]  # fmt: skip
    assert crf.train(records, task="entities").model.entities("We flew to Lima.") == [("Lima", "LOC", 11, 15)]
    tagger = crf.train(["to/TO get/VB her/PRP ,/, now/RB ./."] * 5, task="tags").model
    assert tagger.words("together, now.") == ["together", ",", "now", "."]


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("我们/r 看/v 书/n\n" * 3 + "我们/r 看 书/n\n", "tags", "line 4: '看' is not a word, a slash and a tag"),
        ("我们 看 书\n", "tags", "has no tagged words"),
        ("我们/r 看/v 书/n\n", "entities", "marks no entities"),
        ('{"text": "a", "entities": [[0, 1, "X"]]}\n{"text": "a', "entities", "line 2: not valid JSON"),
        ('# names\n{"text": "a", "entities": [[0, 1, "X"]]}', "entities", "line 1: not valid JSON"),
        ('{"text": "abc", "entities": [[2, 5, "X"]]}', "entities", "line 1: the span from 2 to 5"),
        ('{"text": "北京人", "spans": [{"start": 1, "end": 2, "label": "X", "text": "北"}]}', "entities", "not '北'"),
        ('{"tokens": ["a"]}', "entities", "has no text"),
    ],
)
def test_a_bad_corpus_is_named(tmp_path, text, task, message):
    with pytest.raises(InputError, match=f"corpus.txt.*{message}"):
        paragraphs(tmp_path, text, task)


def test_nested_entities_keep_the_outer_one(tmp_path):
    with pytest.warns(UserWarning, match="line 1: entities overlap"):
        [paragraph] = paragraphs(tmp_path, '{"text": "北京大学", "entities": [[0, 2, "L"], [0, 4, "O"]]}', "entities")
    assert paragraph.entities == [("北京大学", "O", 0, 4)]


def test_scores_count_whole_words_of_the_raw_text(models):
    gold = [*WORDS[:8], "云计算", "。"]
    scores = models["words"].evaluate([gold])
    assert (scores.correct, scores.predicted, scores.gold) == (9, 11, 10)
    assert models["words"].evaluate([gold], dictionary=["云计算"]).f1 == 1
    assert models["tags"].evaluate(["在/p 北京/n"]).correct == 1
    assert models["entities"].evaluate(news_lines(20, seed=1)).types["nt"].f1 == 1


def test_the_command_answers_each_line_in_the_form_of_a_corpus(tmp_path, models):
    (text := tmp_path / "text").write_text(f"{SENTENCE}\n\n看书", "utf-8")

    def tag(task, *flags):
        models[task].save(tmp_path / task)
        return CliRunner().invoke(app, ["tag", str(tmp_path / task), str(text), *flags]).stdout

    assert tag("words", "-o", str(tmp_path / "out")) == ""
    assert (tmp_path / "out").read_text("utf-8") == " ".join(WORDS) + "\n\n看 书\n"
    assert json.loads(tag("tags", "--json"))["sequences"][0] == {"words": WORDS, "tags": TAGS}
    for task in ("tags", "entities"):
        models[task].tag_file(text, tmp_path / "out")
        assert models[task].evaluate(tmp_path / "out").f1 == 1


def test_raw_text_is_refused_by_a_model_without_a_task(tmp_path, models):
    model = crf.train(["我们看书"], labels=["BESS"]).model
    (tmp_path / "text").write_text("他说的确实在理\n", "utf-8")
    with pytest.raises(InputError, match="line 1: looks like raw text"):
        model.tag_file(tmp_path / "text", tmp_path / "out")
    for call in (model.words, models["words"].entities, models["words"].tagged_words, models["entities"].words):
        with pytest.raises(OptionError, match="train one with --task"):
            call("看书")


@pytest.mark.parametrize("options", [{"l1": 0.1}, {"layout": "seen"}, {"algorithm": "ap"}])
def test_sparse_models_cut_too(options):
    model = crf.train(news_lines(80), task="words", threads=1, **options).model
    assert pickle.loads(pickle.dumps(model)).words(SENTENCE) == WORDS


def test_a_corpus_with_no_long_words_and_further_training(tmp_path):
    crf.train([["看", "书"], ["我们", "看"]], tmp_path / "m", task="words")
    assert crf.load(tmp_path / "m").words("我们看书abc") == ["我们", "看", "书", "abc"]
    assert crf.train(news_lines(40), init=tmp_path / "m").model.words(SENTENCE) == WORDS


def test_stored_models_open_and_a_checkpoint_keeps_its_segmenter(tmp_path, monkeypatch):
    assert crf.load(STORED / "tags-2.model").tagged_words("学生在北京") == [("学生", "n"), ("在", "p"), ("北京", "ns")]
    assert crf.load(STORED / "entities-2.model").entities("学生在北京学习。") == [("北京", "ns", 3, 5)]
    shutil.copy(STORED / "tags-2.checkpoint", tmp_path / "m.checkpoint")
    finished = []
    monkeypatch.setattr(Run, "finish", lambda *arguments, finish=Run.finish: finished.append(1) or finish(*arguments))
    result = crf.train(STORED / "news.txt", tmp_path / "m", threads=1)
    assert (len(finished), result.model.words("学生在北京")) == (1, ["学生", "在", "北京"])


def test_damaged_models_corpora_and_dictionaries(tmp_path, models):
    def use(path):
        assert "".join(word for word, _ in crf.load(path).tagged_words(SENTENCE)) == SENTENCE

    assert_survives_damage(Path(shutil.copy(STORED / "tags-2.model", tmp_path)), use, change_contents)
    record = json.dumps({"text": SENTENCE, "entities": [[9, 12, "nr"], {"start": 13, "end": 15, "label": "ns"}]})
    for text in (f"{record}\n" * 3, "\n".join(news_lines(4))):
        (path := tmp_path / "corpus").write_text(text, "utf-8")
        assert_survives_damage(path, lambda path: np.isfinite(models["entities"].evaluate(path).f1))
    (path := tmp_path / "words").write_text("云计算 5 nz\n北京研究 0\nNew York\n", "utf-8")
    assert_survives_damage(
        path, lambda path: models["words"].words(unicodedata.normalize("NFKC", SENTENCE), dictionary=path)
    )
