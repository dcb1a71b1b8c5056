"""Every form of list and lattice, cut and altered, gives a usable answer or a refusal."""

import gzip
import json
import math
import struct

import pytest
from damage import assert_survives_damage

from manystream.rescoring import Rescorer, Weights, read_lattices, read_nbest, write_lattices
from manystream.rescoring.recognised import recognised_texts
from manystream.runtime.files import read_text

SCORED = [{"text": "hat tee", "score": -1.5, "graph": -2}, {"text": "hot 茶", "score": -2, "graph": -1}]
ESPNET = [{"text": "hot tea", "rec_text": "▁hat▁tee<eos>", "rec_token": "▁hat ▁tee <eos>", "score": -1.0}]
MANIFEST = [
    {"audio_filepath": "a/1.wav", "offset": 1.5, "text": "hot tea", "pred_text": "hat", "beams": [["hat", -1]]},
    {"audio_filepath": "b/1.wav", "text": "hot", "pred_text": "hat"},
]
VOSK = [{"partial": "a"}, *({"alternatives": [{"confidence": n, "text": "hat"}]} for n in (310, 25))]
ICEFALL = ["it's", "a\\b"]
SEGMENTS = [{"id": 0, "start": 0.0, "text": " hat"}, {"id": 1, "start": 1.0, "text": " tee"}]


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


RESULTS = {
    "lists.jsonl": json_lines({"id": key, "ref": "a", "hypotheses": SCORED} for key in ("u1", 2)),
    "by-id.json": json.dumps({"u1": [["a b", -1], ["a", -2]], "u2": {"hyps": ["c"], "scores": [-1]}}),
    "espnet.json": json.dumps({"utts": {"u1": {"output": ESPNET * 2}}}, indent=1),
    "nemo.json": json_lines([MANIFEST[0], MANIFEST[1] | {"beams": [["hat", -2]]}]),
    "vosk.json": json_lines(VOSK),
    "whisper.json": json.dumps({"text": " hat tee", "segments": SEGMENTS}),
    "whisperx.json": json.dumps({"segments": SEGMENTS, "language": "en"}),
    "whisper-cpp.json": json.dumps({"result": {"language": "en"}, "transcription": SEGMENTS}),
    "recogs.txt": "".join(f"u{n}:\t{side}={ICEFALL}\n" for n in (1, 2) for side in ("ref", "hyp")),
}
WORDS, COSTS = "<eps> 0\nhat 1\ncat 2\n", "u-1 1.5\nu-2 2\n"
KALDI = {"d/archives.1/words": "u-1 1 2\nu-2 2\n", "d/archives.1/acwt": COSTS, "d/archives.1/lm_cost": COSTS}
KALDI |= {"d/num_jobs": "1\n", "w": WORDS}
ESPNET2 = {"d/output.1/1best_recog/text": "u a\nv b\n", "d/output.1/1best_recog/score": "u tensor(-1.5)\nv -2\n"}
NEMO = {"d": "a b\t-1.5\na\t-2.5\nc\t-1.0\n\t-3.0\n", "m": json_lines(MANIFEST)}
LISTS = [(name, {name: text}) for name, text in RESULTS.items()] + [
    ("table.tsv", {"table.tsv": "u\t1\t-1.5\ta b\nu\t2\t-2\t\nv\t1\t-3\tc\n"}),
    ("table.csv", {"table.csv": 'id,text,confidence\nu,"a, b",0.5\nu,a,0.25\n'}),
    ("rnnlm.txt", {"rnnlm.txt": "1 a b\n1 a\n2 c\n"}),
    ("d/u.hyp", {"d/u.hyp": "a b -301\n(null) -302\n"}),
    ("d/output.1/1best_recog/score", ESPNET2),
    *((name, NEMO) for name in NEMO),
    *((name, KALDI) for name in ("d/archives.1/words", "d/archives.1/acwt", "w")),
]
SLF = """VERSION=1.0
UTTERANCE=data/u1.mfc
base=10 lmscale=2.0 wdpenalty=-1 acscale=1 ngscale=1
start=0 end=2
N=3 L=3
I=0 t=0.0 W=!NULL
I=1 t=0.5 W="it's(2)" a=-1
I=2 t=0.9 W=\\347\\214\\253
J=0 S=0 E=1 a=-4 l=-1 r=-1
J=1 S=0 E=2 a=-2 n=-3
J=2 S=1 E=2 a=-1
"""
FST = struct.pack("<ii6si16siiQqqq", 2125659606, 6, b"vector", 16, b"compactlattice44", 2, 0, 0, 0, 2, 1)
FST += struct.pack("<ffiq iiffiii ffiq", math.inf, math.inf, 0, 1, 1, 1, 1.5, 4, 1, 7, 1, 0.5, 0, 0, 0)
LATTICES = {
    "htk.slf": SLF.encode(),
    "converted.lat": b"VERSION=1.1\nUTTERANCE=u\nN=2\tL=1\nI=0\tt=0.00\nI=1\nJ=0\tS=0\tE=1\tW=2\tv=0.000000\ta=-1.0\n",
    "text.ark": b"u1\n0 1 1 1.5,4,7_8\n0 1 2 3.5,2,\n1 2 0\n2 0.5,0,\n\nu2\n0 1 7 2 1,4\n1\n\n",
    "binary.ark": b"u1 " + FST + b"u2 " + FST,
    "lat.1.gz": gzip.compress(b"u1 " + FST, mtime=0),
}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(("name", "files"), LISTS, ids=[name for name, _ in LISTS])
def test_lists(save, name, files):
    def use(_):
        options = {"words": "w"} if "w" in files else {"manifest": "m"} if "m" in files else {}
        lists = read_nbest(next(iter(files)).split("/")[0], **options)
        rescored = Rescorer().rescore(lists)
        assert {key: sorted(rescored[key]) for key in rescored} == {key: sorted(lists[key]) for key in lists}
        assert all(key.split() == [key] and all(map(math.isfinite, rescored.scores(key))) for key in rescored)

    paths = {file_name: save(file_name, text) for file_name, text in files.items()}
    assert_survives_damage(paths[name], use)


@pytest.mark.parametrize("name", [name for name in RESULTS if name != "by-id.json"])
def test_references(save, name):
    def use(path):
        texts = recognised_texts("".join(read_text(path)).split("\n"), name, "reference")
        assert texts is None or all(key.split() == [key] and "\n" not in text for key, text in texts.items())

    assert_survives_damage(save(name, RESULTS[name]), use)


@pytest.mark.parametrize("name", LATTICES)
def test_lattices(save, name):
    def use(path):
        lattices = list(Rescorer().rescore_lattices(read_lattices(path, words="w")))
        assert all(math.isfinite(lattice.nbest(3)[0][1]) for lattice in lattices)
        write_lattices("out", lattices)

    save("w", WORDS)
    assert_survives_damage(save(name, LATTICES[name]), use)


def test_weights(save):
    def use(path):
        rescored = Rescorer(weights=Weights.load(path)).rescore({"u": [("a", -1.0), ("b c", -2.0)]})
        assert all(map(math.isfinite, rescored.scores("u")))

    assert_survives_damage(save("weights", '{"acoustic_scale": 0.1, "word_penalty": 2, "lm_scale": [0.4]}'), use)
