"""Decoding, compression, export and storage."""

import json
import pickle
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from devices import make_device
from drawing import QUICK, samples
from scipy.special import expit, softmax
from sklearn.metrics import confusion_matrix, top_k_accuracy_score

from manystream import InputError, OptionError, dbn
from manystream.dbn.compression import factored
from manystream.dbn.data.labels import label_numbers
from manystream.dbn.decoder import Decoder, DeviceDecoder
from manystream.dbn.frame import Frame
from manystream.dbn.layers import Layer
from manystream.dbn.storage import StoredModel
from manystream.runtime.modelfile import ModelFile

STORED = Path(__file__).with_name("stored")
IMAGES, LABELS = samples(100, seed=1)
UNITS = {
    "linear": lambda x: x,
    "sigmoid": expit,
    "relu": lambda x: np.maximum(x, 0),
    "softmax": lambda x: softmax(x, 1),
}


def random_layers(inputs, kept, bits):
    random, layers = np.random.default_rng(0), []
    for unit, (a, b) in zip(UNITS, pairwise([inputs, 35, 150, 70, 21]), strict=True):
        mask = (random.random((a, -(-b // 16))) < kept).repeat(16, axis=1)[:, :b]
        weights = random.normal(0, 2 / (a * kept) ** 0.5, (a, b)) * mask
        layers.append(Layer.of(unit, weights, random.normal(size=b)).stored(bits))
        np.testing.assert_allclose(layers[-1].weights, weights, atol=np.abs(weights).max() / 250 if bits == 8 else 1e-6)
    return layers


def plain_forward(layers, x):
    for layer in layers:
        x = UNITS[layer.unit](x @ layer.weights.astype(float) + layer.bias)
    return x


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("kept", [1, 0.3, 0.02])
def test_decoding_is_the_plain_product(kept, bits):
    layers, random = random_layers(45, kept, bits), np.random.default_rng(1)
    assert all((layer.kept is None) == (kept == 1) for layer in layers)
    inputs, decoder = random.normal(size=(150, 45)) * (random.random((150, 45)) < 0.5), Decoder(layers)
    expected = plain_forward(layers, inputs)
    np.testing.assert_allclose(decoder.decode_many(inputs, 2), expected, atol=2e-5)
    np.testing.assert_allclose(decoder.decode_many(inputs[:3], 1), expected[:3], atol=2e-5)
    np.testing.assert_allclose([decoder.decode_one(row) for row in inputs], expected, atol=2e-5)


def test_decoding_on_a_gpu():
    layers, inputs = random_layers(45, 0.3, 8), np.random.default_rng(1).normal(size=(5, 45))
    np.testing.assert_allclose(
        DeviceDecoder(make_device("gpu"), layers).decode_many(inputs, 1), plain_forward(layers, inputs), atol=1e-3
    )


def random_recognizer(features="pixels", kept=1, bits=32):
    stored = StoredModel([*"LOTXZ", *"abcdefghijklmnop"], Frame.of(IMAGES[:, 1:]), features, [], {"distortion": 0})
    stored.layers = random_layers(stored.inputs, kept, bits)
    return dbn.Recognizer(stored)


@pytest.mark.parametrize(
    "model_form", [("pixels", 1, 32), ("pixels", 0.2, 8), ("directions", 1, 8), ("directions", 0.2, 32)]
)
def test_onnx_runtime_gives_the_same_labels(tmp_path, model_form):
    (model := random_recognizer(*model_form)).export_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    (probabilities,) = session.run(["probabilities"], {"images": np.ascontiguousarray(IMAGES[:, 1:])})
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    np.testing.assert_allclose(probabilities, model.predict_proba(IMAGES[:, 1:]), atol=1e-3)
    assert [labels[best] for best in probabilities.argmax(axis=1)] == model.predict(IMAGES[:, 1:])


def test_scores_are_scikit_learns():
    model = random_recognizer()
    scores, probabilities = model.evaluate(IMAGES, LABELS), model.predict_proba(IMAGES)
    for top in (1, 10):
        assert scores.accuracy(top) == top_k_accuracy_score(LABELS, probabilities, k=top, labels=model.labels)
    counts = confusion_matrix(LABELS, model.predict(IMAGES), labels=model.labels)
    wrong = {(model.labels[a], model.labels[b]): counts[a, b] for a, b in np.argwhere(counts) if a != b}
    assert (scores.confusions(), scores.errors) == (wrong, sum(wrong.values()))


def test_an_unknown_label_counts_as_an_error(recognizer_file):
    with pytest.warns(UserWarning, match="1 image has a label that the model lacks"):
        assert dbn.load(recognizer_file).evaluate(IMAGES, ["?", *LABELS[1:]]).errors == 1


def test_factoring_leaves_the_smallest_singular_values():
    layer = Layer.of("relu", np.random.default_rng(0).normal(size=(90, 60)), np.ones(60))
    first, second = factored(layer, 10)
    rest = np.linalg.svd(layer.weights, compute_uv=False)[10:]
    assert np.linalg.norm(first.weights @ second.weights - layer.weights) == pytest.approx(np.linalg.norm(rest), 1e-4)
    assert factored(layer, 40) == [layer]


@pytest.mark.parametrize(
    ("options", "largest"),
    [
        ({}, 7000),
        ({"sparsity": 0.8, "bits": 32}, 23_000),
        ({"rank": 8, "bits": 32}, 24_000),
        ({"rank": 16, "sparsity": 0.5}, 9000),
        ({"max_size": "5k"}, 5000),
    ],
)
def test_compression_shrinks_the_file_and_keeps_the_accuracy(tmp_path, recognizer_file, options, largest):
    result = dbn.compress(recognizer_file, path := tmp_path / "small", epochs=30, device="cpu", **options)
    assert result.after.bytes == path.stat().st_size <= largest < result.before.bytes / 3
    assert dbn.load(path).evaluate(IMAGES, LABELS).error_rate <= 0.03
    assert b"letters.npz" not in path.read_bytes()


@pytest.mark.parametrize("epochs", [0.01, 5])
def test_the_sparsity_is_the_one_asked_for(recognizer_file, epochs):
    layers = dbn.compress(recognizer_file, sparsity=0.75, epochs=epochs, bits=32, device="cpu").model._stored.layers
    blocks = np.concatenate([layer.mask.ravel() for layer in layers if layer.kept is not None])
    assert 1 - blocks.mean() == pytest.approx(0.75, abs=0.02)


def test_a_model_holds_no_path_and_is_not_pruned_without_its_images(tmp_path, letters_file, recognizer_file):
    with np.load(letters_file) as letters:
        np.savez(images := tmp_path / "acme.npz", images=letters["images"][:99], labels=letters["labels"][:99])
    dbn.train(images, model := tmp_path / "model", epochs=1, hidden="32", device="cpu")
    assert b"acme" not in model.read_bytes()
    assert dbn.compress(shutil.copy(model, tmp_path / "shipped"), epochs=1).after.error_rate is not None
    images.unlink()
    with pytest.raises(InputError, match="needs its training images"):
        dbn.compress(model, tmp_path / "small")
    assert not (tmp_path / "small").exists()
    assert dbn.compress(model, sparsity=0).after.error_rate is None
    with pytest.raises(OptionError, match="below this model's smallest possible size"):
        dbn.compress(recognizer_file, max_size=500)


def test_a_recognizer_pickles(recognizer_file):
    model = dbn.load(recognizer_file)
    assert model.recognize(IMAGES[0]) == pickle.loads(pickle.dumps(model)).recognize(IMAGES[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.arrays.update({"0.kept": ~file.arrays["0.kept"]}),
        lambda file: file.arrays.update({"1.bias": file.arrays["1.bias"][1:]}),
        lambda file: file.arrays.update({"2.scales": file.arrays["2.scales"] * np.nan}),
        lambda file: file.arrays.pop("3.values"),
        lambda file: file.header["labels"].pop(),
        lambda file: file.header["frame"].update(height=21),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(tmp_path, damage):
    random_recognizer("pixels", 0.2, 8).save(path := tmp_path / "m")
    damage(file := ModelFile.load(path, {"dbn": 1}))
    file.save(path)
    with pytest.raises(InputError, match=str(path)):
        dbn.load(path)


@pytest.mark.parametrize("name", ["dense-v1", "compressed-v1"])
def test_stored_models_open(name):
    expected = json.loads((STORED / "probabilities.json").read_text())[name]
    actual = dbn.load(STORED / f"{name}.model").predict_proba(np.load(STORED / "letters.npz")["images"][:2])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_stored_checkpoint_resumes(tmp_path, capsys):
    shutil.copy(STORED / "v1.model.checkpoint", tmp_path)
    options = QUICK | {"hidden": "16", "epochs": 100, "batch": 10, "learning_rate": 0.01, "distortion": 0}
    result = dbn.train(STORED / "letters.npz", tmp_path / "v1.model", resume=True, verbose=True, **options)
    assert "layer 1" not in capsys.readouterr().err
    assert result.error_rate == 0


def test_an_accent_matches_however_it_is_encoded():
    composed, decomposed = "\u00e9", "e\u0301"
    assert (
        label_numbers(["a", composed], [decomposed], "set") == label_numbers(["a", decomposed], [composed], "set") == 1
    )
