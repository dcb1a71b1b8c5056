import io
import json
import pickle

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import grammar_sentences

from manystream import InputError, OptionError, lm

LINES = grammar_sentences(300)
SENTENCE = "the dogs near school sleep soundly"
LEARNT = lm.estimate_ngram(LINES, unit="subword", normalize=True)


def ids_of(model, sentence):
    (pairs,) = model.score_words([sentence])
    return [model.token_ids[model.words.index(token)] for token, _ in pairs[:-1]]


def saved_and_loaded(folder, tokenizer, text=LINES):
    lm.estimate_ngram(text, folder / "model.arpa.gz", tokenizer=tokenizer)
    return lm.load(folder / "model.arpa.gz")


@given(st.text(st.characters(codec="utf-8", categories=["L", "N", "Zs"]), max_size=20))
def test_learnt_pieces_spell_any_text(text):
    assert LEARNT.evaluate(["a", text]).oov == 0
    tokens = LEARNT.tokenizer.tokenize(text)
    assert LEARNT.tokenizer.join(tokens).replace(" ", "") == LEARNT.tokenizer.prepare(text).replace(" ", "")


@pytest.mark.parametrize("sentence", [f" {SENTENCE}", "今天天气很好"])
def test_whispers_tokenizer_by_name_gives_whispers_ids(tmp_path, sentence):
    model = saved_and_loaded(tmp_path, "openai/whisper-tiny")
    theirs = tokenizers.Tokenizer.from_pretrained("openai/whisper-tiny")
    assert ids_of(model, sentence) == theirs.encode(sentence, add_special_tokens=False).ids


def test_a_sentencepiece_model_and_its_token_list(tmp_path):
    """As icefall makes them: in capitals, with <blk> and <sos/eos> first."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([line.upper() for line in [*LINES, SENTENCE]]), model_writer=written, vocab_size=40,
        hard_vocab_limit=False, user_defined_symbols=["<blk>", "<sos/eos>"], unk_id=2, bos_id=-1, eos_id=-1,
        character_coverage=1.0, minloglevel=2, num_threads=1,
    )  # fmt: skip
    (tmp_path / "bpe.model").write_bytes(written.getvalue())
    theirs = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    assert ids_of(saved_and_loaded(tmp_path, tmp_path), SENTENCE) == theirs.encode(SENTENCE.upper())
    rows = "".join(f"{theirs.id_to_piece(number)} {number}\r\n" for number in range(len(theirs)))
    (tmp_path / "tokens.txt").write_text(f"{rows}#0 {len(theirs)}\n", "utf-8-sig")
    ids = ids_of(saved_and_loaded(tmp_path, tmp_path / "tokens.txt"), SENTENCE)
    assert theirs.decode(list(map(int, ids))) == SENTENCE.upper()


def test_a_ctc_alphabet(tmp_path):
    alphabet = {token: number for number, token in enumerate(["<pad>", "<unk>", "|", *"ETAONIHSRDLUMWCGPY'"])}
    (tmp_path / "vocab.json").write_text(json.dumps(alphabet))
    model = saved_and_loaded(tmp_path, tmp_path / "vocab.json")
    assert ids_of(model, "The cat.") == [alphabet[letter] for letter in "|THE|CAT"]
    assert model.evaluate(["the zoo"]).oov == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "今 0\n天 1\n".encode(),
            "cannot spell 100% of the text; give the tokenizer of a recogniser for that language",
        ),
        (pickle.dumps({"a": 1}), "not a tokenizer that can be read"),
        (b'{"model": {"type": "BPE"', "not a tokenizer that can be read"),
        (b"one line of prose\n", "is not a token"),
        (b"", "lists no tokens"),
    ],
)
def test_a_wrong_tokenizer_is_refused(tmp_path, content, message):
    (tmp_path / "tokens").write_bytes(content)
    with pytest.raises(InputError, match=message):
        lm.estimate_ngram(LINES, tokenizer=tmp_path / "tokens")


def test_models_with_other_pieces_do_not_mix_and_damage_is_found(tmp_path):
    with pytest.raises(OptionError, match="one tokenizer"):
        lm.Mixture([LEARNT, lm.estimate_ngram(["other words"] * 9, unit="subword")])
    LEARNT.save(tmp_path / "model")
    lines = (tmp_path / "model").read_text().splitlines()
    (tmp_path / "model").write_text("\n".join(lines[:2] + lines[3:]))
    with pytest.raises(InputError, match="the tokenizer in its first lines is damaged"):
        lm.load(tmp_path / "model")


def test_a_tokenizer_that_makes_its_library_panic_is_refused(tmp_path):
    model = {"type": "BPE", "continuing_subword_prefix": "####", "vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}
    (path := tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    with pytest.raises(InputError, match="not a tokenizer that can be read"):
        lm.estimate_ngram(LINES, tokenizer=path)
