"""Files in the shapes that recognisers write. In all of them "hot tea" was said, and "hat tee" was heard."""

import json
import math

import pytest

from manystream import InputError
from manystream.rescoring import read_nbest
from manystream.rescoring.recognised import recognised_folder, recognised_texts


def json_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def espnet(*tokens_and_scores):
    """ESPnet 1 copies the reference's entry into each hypothesis, and joins the tokens with nothing between."""
    reference = {"shape": [2, 500], "text": "hot tea", "token": "▁hot ▁tea", "tokenid": "7 9"}
    output = [
        reference
        | {"name": f"target1[{rank}]", "rec_token": tokens, "rec_tokenid": "8 10 499", "score": score}
        | {"rec_text": tokens.replace(" ", "").replace("<space>", " ")}
        for rank, (tokens, score) in enumerate(tokens_and_scores, 1)
    ]
    utterances = {"u1": {"output": output, "utt2spk": "ann"}}
    return json.dumps({"utts": utterances}, indent=4, ensure_ascii=False, sort_keys=True)


def vosk(*pairs):
    words = [{"end": 0.6, "start": 0.3, "word": "hat"}]
    return {"alternatives": [{"confidence": score, "result": words, "text": text} for text, score in pairs]}


def icefall(key, reference, hypothesis):
    return f"{key}:\tref={reference}\n{key}:\thyp={hypothesis}\n"


MANIFEST = {"audio_filepath": "/data/test/u1.wav", "duration": 1.2, "text": "hot tea"}
SEGMENT = {"seek": 0, "start": 0.0, "end": 1.0, "tokens": [50364, 2385], "temperature": 0.0, "avg_logprob": -0.3}
SEGMENTS = [SEGMENT | {"id": index, "text": text, "no_speech_prob": 0.1} for index, text in enumerate([" hat", " tee"])]
WHISPER = {"text": " hat tee", "segments": SEGMENTS, "language": "en"}
WHISPER_CPP = {
    "systeminfo": "AVX = 1",
    "model": {"type": "base", "text": {"ctx": 448}},
    "params": {"model": "ggml-base.bin", "language": "en", "translate": False},
    "result": {"language": "en"},
    "transcription": [{"offsets": {"from": 0, "to": 900}, "text": text} for text in (" hat", " t", "ee")],
}
WHISPERX = {"segments": [{"start": 0, "end": 1, "text": text, "words": []} for text in ("hat", "tee")]}
VOSK_SILENCE = {"alternatives": [{"text": "", "confidence": 1.0}]}
WITH_BOTH_SIDES = {
    "espnet pieces": espnet(("▁hat ▁t ee <eos>", -1.0), ("▁hot ▁tea <eos>", -2.0)),
    "espnet letters": espnet(("h a t <space> t e e <eos>", -1.0)),
    "espnet words": espnet(("hat tee <eos>", -1.0)),
    "nemo": json_lines(MANIFEST | {"pred_text": "hat tee"}),
    "nemo appended": json_lines(MANIFEST | {"pred_text_conformer": "hat tee"}),
    "nemo beams": json_lines(MANIFEST | {"pred_text": "hat tee", "beams": [("hat tee", -1), ("hot tea", -2)]}),
    "icefall": icefall("u1", ["hot", "tea"], ["hat", "tee"]) + "u1:\ttimestamp_hyp=[0.120, 0.480]\n",
    "icefall strings": icefall("u1", "hot tea", "hat tee"),
    "text beside hyp": json_lines({"id": "u1", "text": "hot tea", "hyp": "hat tee"}),
    "rows with ref": json_lines(*({"id": "u1", "ref": "hot tea", "text": text} for text in ("hat tee", "hot tea"))),
}
NAMED_BY_FILE = {
    "whisper": json.dumps(WHISPER),
    "whisper.cpp": json.dumps(WHISPER_CPP, indent="\t"),
    "whisperx": json.dumps(WHISPERX | {"word_segments": [], "language": "en"}),
    "vosk": json.dumps(vosk(("hat tee", 310)), indent=2) + json.dumps(VOSK_SILENCE),
    "vosk plain": json_lines({"partial": "hat"}, {"result": [], "text": "hat tee"}, {"text": ""}),
    "vosk-transcriber": json.dumps({"schemaVersion": "2.0", "monologues": [], "text": ["hat", "tee"]}),
}


def texts(content, side="hypothesis", name="out/u1.wav.json"):
    return recognised_texts(content.split("\n"), name, side)


def lists(tmp_path, content, name="u1.json", **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    nbest = read_nbest(tmp_path / name, **options)
    return {key: list(zip(nbest[key], nbest.scores(key) or [None] * 99, strict=False)) for key in nbest}


@pytest.mark.parametrize("form", WITH_BOTH_SIDES)
def test_the_reference_is_never_taken_for_the_hypothesis(form):
    assert texts(WITH_BOTH_SIDES[form], "hypothesis", "results") == {"u1": "hat tee"}
    assert texts(WITH_BOTH_SIDES[form], "reference", "results") == {"u1": "hot tea"}


@pytest.mark.parametrize("form", NAMED_BY_FILE)
def test_a_result_without_an_id_is_named_for_its_file(tmp_path, form):
    assert texts(NAMED_BY_FILE[form]) == texts(NAMED_BY_FILE[form], "reference") == {"u1": "hat tee"}
    (tmp_path / "my talk.json").write_text(NAMED_BY_FILE[form])
    (tmp_path / "my talk.txt").write_text("hat tee\n")
    assert recognised_folder(tmp_path, "utf-8", "hypothesis") == {"my_talk": "hat tee"}


@pytest.mark.parametrize("content", ["u1 hot tea", "{ um / uh } tea (u1)", "[noise] hot tea", ""])
def test_plain_text_is_left_to_the_caller(content):
    assert texts(content) is None


@pytest.mark.parametrize(
    ("content", "side", "message"),
    [
        (json_lines(MANIFEST), "hypothesis", "line 1: this manifest has no pred_text"),
        (json_lines(MANIFEST | {"pred_text_a": "", "pred_text_b": ""}), "hypothesis", "both pred_text_a and"),
        (json_lines({"audio_filepath": "u1.wav", "pred_text": "a"}), "reference", "no reference"),
        (json_lines({"id": "u1", "hyps": ["a", "b"]}), "reference", "no reference"),
        (json_lines({"id": "u1", "text": "a"}, {"id": "u1", "text": "b"}), "reference", "line 2: the id u1 is also"),
        (espnet(("a", -1)).replace("rec_text", "other"), "hypothesis", "has no rec_text"),
        (json_lines(WHISPER, WHISPER), "hypothesis", "line 2: the id u1 is also"),
        (json_lines({"results": [{"alternatives": []}]}), "hypothesis", "ESPnet, NeMo, Vosk or Whisper"),
        (json_lines({"id": "u1", "hyp": ["hat tee", "hot tea"]}), "hypothesis", "is not a hypothesis"),
        ('{"id": "u\\ud800", "text": "a"}', "hypothesis", "line 1: not valid JSON"),
        ("// lists\n" + json_lines(MANIFEST), "reference", "line 1: text stands above the JSON of line 2"),
        ("```json\n" + json.dumps([MANIFEST], indent=1), "reference", "text stands above the JSON"),
        (str(vosk(("a", 1))), "hypothesis", "not valid JSON"),
        (icefall("u1", ["a"], ["b", "c"])[:-4], "hypothesis", "line 2: .* is not a whole list"),
        (icefall("u1", ["a"], ["b"]) + "u2:\tref=[]", "hypothesis", "u2 lacks its ref or its hyp"),
    ],
)
def test_refusals(content, side, message):
    with pytest.raises(InputError, match=message):
        texts(content, side)


def test_icefall_words_are_python_strings():
    words = ["it's", '"so"', "a\\b", "'\"", "猫", "x', 'y"]
    assert texts(icefall("u1", [], words)) == {"u1": " ".join(words)}


def test_manifest_ids_tell_apart_folders_and_offsets():
    entries = [("/d/ann/1.wav", 0.0), ("/d/bob/1.wav", 0), ("/d/bob/1.wav", 2.5), ("/d/bob/1.wav", 4.0)]
    content = json_lines(*({"audio_filepath": path, "offset": offset, "text": "a"} for path, offset in entries))
    assert list(texts(content, "reference")) == ["ann/1", "bob/1", "bob/1@2.5", "bob/1@4"]


def test_vosk_results_at_pauses_are_joined_for_counting_and_apart_for_rescoring(tmp_path):
    content = json_lines(vosk(("hat", 310), ("hot", 250)), VOSK_SILENCE, vosk(("tee", 90)))
    assert texts(content) == {"u1": "hat tee"}
    assert lists(tmp_path, content) == {"u1-0001": [("hat", 310), ("hot", 250)], "u1-0002": [("tee", 90)]}


@pytest.mark.parametrize(
    ("entry", "scores"),
    [
        (vosk(("hat tee", 310), ("hot tea", 250)), [310, 250]),
        (vosk(("hat tee", "310"), ("hot tea", "250")), [310, 250]),
        (vosk(("hat tee", 0.5), ("hot tea", 0.25)), [math.log(0.5), math.log(0.25)]),
        ({"alternatives": [{"transcript": "hat tee", "confidence": 0.9}, {"transcript": "hot tea"}]}, [None, None]),
        ({"hyps": [{"text": "hat tee", "Cost": 1}, {"text": "hot tea", "Cost": 2}]}, [-1, -2]),
        ({"hyps": [{"text": "hat tee", "avg_logprob": -1}, {"text": "hot tea", "avg_logprob": -2}]}, [-1, -2]),
        ({"hyps": ["hat tee", "hot tea"], "scores": [-1, -2]}, [-1, -2]),
    ],
)
def test_scores_under_other_names_are_not_ignored(tmp_path, entry, scores):
    expected = list(zip(["hat tee", "hot tea"], scores, strict=True))
    assert lists(tmp_path, json_lines({"id": "u9"} | entry)) == {"u9": expected}


def test_one_lost_confidence_does_not_discard_the_others(tmp_path):
    with pytest.raises(InputError, match="a hypothesis of u1 has no score"):
        lists(tmp_path, json_lines(vosk(("hat tee", None), ("hot tea", 250))))
