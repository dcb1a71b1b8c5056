import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from speaking import RATE, SPANS, recording

from manystream import InputError, vad
from manystream.vad import learning, output, training
from manystream.vad.labels import read_labels, references
from manystream.vad.methods import network

soundfile = pytest.importorskip("soundfile")


@pytest.mark.parametrize(
    "text",
    [
        "1.0\t2.2\tspeech\n\\\t100\t900\n2.2\t3.4\tNon-speech\n3.4\t4.9\tAnna and Bo talk\n",
        "\ufeffMy labels;;\r\n\r\nEnd;Start;Label\r\n2,2;1;x\r\n4,9;3,4;x\r\n",
        "start,duration\n0:01,1.2\n3.4,1.5\n",
        "a,0,1,0,1,2.2,1,2.2,3.4,0,3.4,4.9,1",
        "a-1 a 1 2.2\na-2 a 3.4 4.9\n",
        ";; note\nSPKR-INFO a 1 <NA>\nSPEAKER a 1 1 1.2 <NA> <NA> s\nspeaker a 1 3.4 1.5 <NA> <NA> t\n",
        '[{"start": 1, "end": 2.2}, {"start": 3.4, "end": 4.9}]',
    ],
)
def test_labels_as_users_have_them(tmp_path, text):
    (tmp_path / "labels").write_text(text, "utf-8")
    np.testing.assert_allclose(*read_labels(tmp_path / "labels").values(), SPANS)


@pytest.mark.parametrize("form", ["text", "json", "csv", "rttm", "kaldi"])
def test_what_is_written_is_read_back(tmp_path, form):
    found = {name: vad.Detection([vad.Segment(*span)], 6) for name, span in zip(["=a b", "c"], SPANS, strict=True)}
    (tmp_path / "labels").write_text("\n".join(output.lines(found, form, True)))
    np.testing.assert_allclose(np.concatenate(list(references(found, tmp_path / "labels").values())), SPANS)


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 2\n4 3\n", "line 2: the segment ends before"), ("1 two\n", "'two' is not a time"), ("0 48000", "in seconds")],
)
def test_bad_labels(tmp_path, text, message):
    soundfile.write(tmp_path / "a.wav", recording(), RATE)
    with pytest.raises(InputError, match="has no labels"):
        vad.evaluate(tmp_path)
    (tmp_path / "A.TXT").write_text(text)
    with pytest.raises(InputError, match=message):
        vad.evaluate(tmp_path)


def test_scores_against_scikit_learn(tmp_path):
    soundfile.write(tmp_path / "a.wav", recording(noise=0.08), RATE)
    (tmp_path / "a.txt").write_text("0.5 2\n1.5 2.2\n4 5.5\n")
    found, result = (
        vad.detect(tmp_path / "a.wav", scores=True, method="energy"),
        vad.evaluate(tmp_path, method="energy"),
    )
    times = np.arange(0.005, 6, 0.01)
    truth, said = (
        [any(start <= time < end for start, end in spans) for time in times]
        for spans in ([(0.5, 2.2), (4, 5.5)], found.segments)
    )
    assert result.f1 == pytest.approx(f1_score(truth, said))
    assert result.auc == pytest.approx(roc_auc_score(truth, found.scores[(times / 0.016).astype(int)]))


def test_detection_computes_what_training_does():
    x, weights = recording(noise=0.1), {name: torch.tensor(own) for name, own in network.load(network.BUILT_IN).items()}
    wanted = learning.logits(weights, torch.tensor(training.features_of(x, RATE)[None]).float()).sigmoid()[0]
    np.testing.assert_allclose(vad.detect(x, RATE, scores=True).scores, wanted, atol=5e-3)


def test_training_learns_the_users_own_meaning(tmp_path):
    """Here the labels mark the pauses."""
    for seed in range(4):
        soundfile.write(tmp_path / f"{seed}.wav", recording(seed=2 * seed), RATE)
        (tmp_path / f"{seed}.txt").write_text("0 1\n2.2 3.4\n4.9 6\n")
    result = vad.train(tmp_path, model := tmp_path / "m", epochs=60, learning_rate=0.004, device="cpu")
    assert result.loss < 0.3 < result.loss_before
    assert vad.evaluate(tmp_path, model=model).f1 > 0.9 > 0.2 > vad.evaluate(tmp_path).f1
