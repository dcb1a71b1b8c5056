import math
import pickle

import numpy as np
import pytest

from manystream import lm
from manystream.compat.pyctcdecode import Alphabet, BeamSearchDecoderCTC, build_ctcdecoder
from manystream.kernels.ctc import reference

LABELS = [" ", "a", "b"]
FRAMES = np.log(np.random.default_rng(0).dirichlet([3] * 4, 6))
UNPRUNED = {"beam_width": 2000, "beam_prune_logp": -60, "token_min_logp": -20}


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    lm.estimate_ngram(["ab a", "b ab", "a a b", "ab"] * 3, path := tmp_path_factory.mktemp("arpa") / "model.arpa")
    return path


@pytest.mark.parametrize("boundary", [True, False])
def test_scores_follow_its_formula(arpa, boundary):
    decoder, model = build_ctcdecoder(LABELS, str(arpa), alpha=0.4, beta=1.0, lm_score_boundary=boundary), lm.load(arpa)
    decoder.reset_params(unk_score_offset=-3.0)
    acoustic = reference.texts(FRAMES, [*LABELS, ""], 3)
    beams = decoder.decode_beams(FRAMES, hotwords=["b bb"], hotword_weight=1.5, **UNPRUNED)
    for text, _, frames, logit_score, lm_score in beams[:30]:
        words = text.split()
        assert [word for word, _ in frames] == words
        assert logit_score == pytest.approx(acoustic[text], abs=1e-3)
        if boundary or len(words) == 1:
            unknown = sum(word not in model.words for word in words)
            unigram_scores = model._ngrams.table.scores
            alone = unigram_scores[model.words.index("<unk>" if unknown else text)] if len(words) == 1 else 0
            log10 = (model.score([words])[0] + 4 * unknown if boundary else alone) - 3 * unknown
            hot = 1.5 * sum(word in ("b", "bb") for word in words)
            assert lm_score - logit_score == pytest.approx(0.4 * log10 * math.log(10) + len(words) + hot, abs=1e-4)


def test_a_word_outside_the_unigrams_keeps_its_own_score_and_gets_the_offset(arpa):
    plain, narrow = (build_ctcdecoder(LABELS, arpa, unigrams, alpha=0.5) for unigrams in (None, ["a", "ab"]))
    frames = np.eye(4)[[2, 0, 1, 0, 2]]
    for offset in (-2.0, 0.0):
        narrow.reset_params(unk_score_offset=offset)
        first, second = (decoder.decode_beams(frames)[0] for decoder in (plain, narrow))
        assert first.text == second.text == "b a b"
        assert second.lm_score - first.lm_score == pytest.approx(0.5 * 2 * offset * math.log(10), abs=1e-4)


def test_a_state_carries_over_and_batches_equal_single_calls(arpa):
    decoder = build_ctcdecoder(LABELS, arpa, lm_score_boundary=False, beta=0.0)
    a, b = np.eye(4)[[1]], np.eye(4)[[2]]
    first = decoder.decode_beams(b)[0]
    second = decoder.decode_beams(a, lm_start_state=first.last_lm_state)[0]
    assert first.lm_score + second.lm_score == pytest.approx(decoder.decode_beams(np.eye(4)[[2, 0, 1]])[0].lm_score)
    assert decoder.decode_batch(None, [a, b, FRAMES]) == ["a", "b", decoder.decode(FRAMES)]
    assert decoder.decode_beams_batch(None, [b], beam_width=5) == [[("b", [("b", (0, 1))], *first[3:])]]
    with pytest.raises(ValueError, match="columns"):
        decoder.decode(FRAMES[:, :3])


def test_folders_and_pickles_keep_a_decoder(arpa, tmp_path):
    decoder = build_ctcdecoder(LABELS, arpa, unigrams=["a", "ab"], alpha=0.7)
    decoder.save_to_dir(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["attrs.json", "model.arpa", "unigrams.txt"]
    for twin in (BeamSearchDecoderCTC.load_from_dir(tmp_path), pickle.loads(pickle.dumps(decoder))):
        assert twin.decode_beams(FRAMES) == decoder.decode_beams(FRAMES)


def test_alphabets():
    assert Alphabet.build_alphabet(["<pad>", "<unk>", "|", "A"]).labels == ["", "⁇", " ", "A"]
    assert Alphabet.build_alphabet(["[UNK]", "ab", "##c"]).labels == ["▁⁇▁", "▁ab", "c", ""]
    assert build_ctcdecoder(["[UNK]", "ab", "##c"]).decode(np.eye(4)[[1, 2, 0, 2]]) == "abc ⁇ c"
