"""Damaged models, checkpoints and texts get an answer or a refusal."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers
from damage import assert_survives_damage, change_bytes, change_contents
from support import grammar_sentences

from manystream import lm

STORED = Path(__file__).parent / "stored"
SENTENCES = grammar_sentences(3)


def scores(path):
    actual = lm.load(path, device="cpu", threads=1).score(SENTENCES)
    assert actual.shape == (3,)
    return actual.tolist()


@pytest.mark.parametrize("name", ["model", "model.gz"])
def test_altered_bytes_of_a_model_never_change_its_answer(tmp_path, name):
    lm.load(STORED / "version-2.model").save(path := tmp_path / name)
    assert_survives_damage(path, scores, exact=True)


@pytest.mark.parametrize("name", ["version-1.model", "version-2.model", "version-3.model"])
@pytest.mark.parametrize("change", [change_bytes, change_contents])
def test_models_without_a_checksum(tmp_path, name, change):
    assert_survives_damage(Path(shutil.copy(STORED / name, tmp_path)), scores, change)


@pytest.mark.parametrize("change", [change_bytes, change_contents])
def test_checkpoints(tmp_path, change):
    def resumed(path):
        shutil.copy(path, tmp_path / "model.checkpoint")
        options = {"max_time": 0.01, "device": "cpu", "threads": 1}
        assert np.isfinite(lm.train(STORED / "text.txt", tmp_path / "model", resume=True, **options).valid_perplexity)

    assert_survives_damage(Path(shutil.copy(STORED / "version-1.model.checkpoint", tmp_path)), resumed, change)


@pytest.mark.parametrize("options", [{"name": "words.arpa"}, {"name": "words.arpa.gz"}, {"unit": "subword"}])
def test_arpa_files(tmp_path, options):
    path = tmp_path / options.get("name", "pieces.arpa")
    lm.estimate_ngram(grammar_sentences(30), path, unit=options.get("unit"), normalize="unit" in options)
    assert_survives_damage(path, scores, exact=path.suffix == ".gz")


def tokenizer_file(kind):
    if kind == "bpe.model":
        written = io.BytesIO()
        settings = {
            "vocab_size": 30,
            "hard_vocab_limit": False,
            "normalization_rule_name": "identity",
            "minloglevel": 2,
        }
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(SENTENCES), model_writer=written, **settings)
        return written.getvalue()
    if kind == "tokenizer.json":
        tokenizer = tokenizers.SentencePieceBPETokenizer()
        tokenizer.train_from_iterator(SENTENCES, vocab_size=30, show_progress=False)
        return tokenizer.to_str(pretty=True).encode()
    ids = {letter: number for number, letter in enumerate("|acdeghlmnoprstuw")}
    return (json.dumps(ids) if kind == "vocab.json" else "".join(f"{key} {ids[key]}\n" for key in ids)).encode()


@pytest.mark.parametrize("kind", ["bpe.model", "tokenizer.json", "vocab.json", "tokens.txt"])
def test_tokenizers(tmp_path, kind):
    (path := tmp_path / kind).write_bytes(tokenizer_file(kind))
    assert_survives_damage(path, lambda path: lm.estimate_ngram(SENTENCES, tokenizer=path).score(["the hat"]))


def test_texts_word_lists_and_questions(tmp_path, model_file):
    model = lm.load(model_file, device="cpu", threads=1)
    (text := tmp_path / "text").write_text("Mr. Li paid $1,250.50 on 3 May 2021.\n他有25%的把握。\n<s> the cat </s>\n")
    assert_survives_damage(text, lambda path: (model.score(path), model.evaluate(path), lm.estimate_ngram(path)))
    (words := tmp_path / "words").write_text("the 1\ncat 2\nnear 3\n")
    assert_survives_damage(words, lambda path: lm.estimate_ngram(SENTENCES, vocab=path))
    (questions := tmp_path / "questions").write_text("1a) the [cat] near home\n1b) the [town] near home\n")
    assert_survives_damage(questions, lambda path: lm.complete(model, path))
    questions.write_text("id,question,a),b)\n1,the _____ near home,cat,town\n")
    assert_survives_damage(questions, lambda path: lm.complete(model, path))
