"""The exported graphs, run by ONNX Runtime in the way that sherpa-onnx runs them."""

import math

import numpy as np
import onnxruntime
import pytest
from support import SMALL, assert_one_error, grammar_sentences, random_model, results, run, with_ngram_vectors

from manystream import InputError, OptionError, lm

SENTENCES = [["w2", "w7", "w3", "w2", "w7", "w3"], [], ["w5", "w22"], ["w2", "w7", "w4"]]
MODELS = {
    "LSTM": lambda: random_model(layers=2, tied=True),
    "GRU": lambda: random_model(cell="gru", output="full", context="independent"),
    "rnnlm's": lambda: random_model(cell="sigmoid", imported=True),
    "tanh": lambda: random_model(cell="tanh", output="sampled", layers=2),
    "n-gram vectors": lambda: with_ngram_vectors(random_model(hidden=70, context="independent"), SENTENCES[:3]),
}


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def whole_scores(path, sentences):
    lengths = np.array(list(map(len, sentences)))
    padded = np.array([sentence + [0] * (lengths.max() - len(sentence)) for sentence in sentences], np.int64)
    graph = session(path)
    names = [port.name for port in graph.get_inputs()]
    return graph.run(None, dict(zip(names, [padded, lengths], strict=True)))[0] / -math.log(10)


def stepped_score(graph, ids):
    """Start from zeros in the shape that the metadata gives, and pass everything by position."""
    facts = {name: int(value) for name, value in graph.get_modelmeta().custom_metadata_map.items() if value.isdigit()}
    names = [port.name for port in graph.get_inputs()]
    state = [np.zeros((facts["num_layers"], 1, facts["hidden_size"]), np.float32)] * 2
    total = 0
    for token, following in zip([facts["sos_id"], *ids], [*ids, facts["eos_id"]], strict=True):
        scores, *state = graph.run(None, dict(zip(names, [np.array([[token]]), *state], strict=True)))
        total += scores.ravel()[following]
    return total / math.log(10)


@pytest.mark.parametrize("kind", MODELS)
def test_both_graphs_give_the_models_scores(kind, tmp_path):
    model = lm.LanguageModel(MODELS[kind](), "cpu")
    model.export_onnx(tmp_path / "out")
    ids = [[model.words.index(word) for word in sentence] for sentence in SENTENCES]
    for suffix, tolerance in (("", 1e-4), (".int8", 0.1)):
        step = session(tmp_path / f"out/step{suffix}.onnx")
        whole = whole_scores(tmp_path / f"out/score{suffix}.onnx", ids)
        np.testing.assert_allclose(whole, model.score(SENTENCES), atol=tolerance)
        np.testing.assert_allclose([stepped_score(step, row) for row in ids], model.score(SENTENCES), atol=tolerance)


@pytest.mark.parametrize("kind", ["GRU", "n-gram vectors"])
def test_a_step_takes_several_histories_and_several_tokens(kind, tmp_path):
    model = lm.LanguageModel(MODELS[kind](), "cpu")
    step = session(model.export_onnx(tmp_path / "m.onnx")[2])
    layers, _, width = step.get_inputs()[1].shape
    noise = np.ones((layers, 2, width), np.float32)  # the sentence mark resets it
    tokens = np.array([[0, 2, 7, 3], [0, 9, 5, 22]])
    state = model.start(2)
    for column in tokens.T[1:]:
        state = model.advance(state, column)
    scores, *_ = step.run(None, {"x": tokens, "h0": noise, "c0": noise})
    np.testing.assert_allclose(scores / math.log(10), model.next_scores(state), atol=1e-4)


@pytest.mark.parametrize("last_line", ["", "<unk> 30"])
@pytest.mark.parametrize("kind", ["LSTM", "rnnlm's"])
def test_the_graphs_take_a_recognisers_ids(kind, last_line, tmp_path):
    model = lm.LanguageModel(MODELS[kind](), "cpu")
    ids = {"<blk>": 0, "unheard": 1} | {f"w{number}": 25 - number for number in range(2, 23)}
    (tokens := tmp_path / "tokens.txt").write_text("".join(f"{word} {n}\n" for word, n in ids.items()) + last_line)
    scoring, _, step, _, listed = model.export_onnx(tmp_path, tokens=tokens)
    sentences = [["w2", "unheard", "w9"], ["w22"]]
    rows = [[ids[word] for word in sentence] for sentence in sentences]
    expected = model.score(sentences, normalize=False)
    np.testing.assert_allclose(whole_scores(scoring, rows), expected, atol=1e-4)
    np.testing.assert_allclose([stepped_score(session(step), row) for row in rows], expected, atol=1e-4)
    assert listed.read_text().splitlines()[-1] == ("</s> 31" if last_line else "</s> 24")


def test_a_model_of_word_pieces_takes_its_tokenizers_ids(tmp_path):
    model = lm.train(grammar_sentences(200), unit="subword", max_vocab=300, **SMALL).model
    ids = [model.tokenizer.pieces.ids[piece] for piece in model.tokenizer.tokenize("the cat near town sleeps")]
    scores = whole_scores(model.export_onnx(tmp_path)[0], [ids])
    np.testing.assert_allclose(scores, model.score(["the cat near town sleeps"]), atol=1e-4)


def test_what_cannot_be_exported_is_refused_before_anything_is_written(tmp_path):
    (tokens := tmp_path / "tokens.txt").write_text("a 0\nb 1\n")
    with pytest.raises(InputError, match="only 0% of the model's training text"):
        lm.LanguageModel(random_model(), "cpu").export_onnx(tmp_path / "out", tokens=tokens)
    for options, message in [({"reverse": True}, "right-to-left"), ({"direct": 0.001}, "direct weights")]:
        with pytest.raises(OptionError, match=message):
            lm.LanguageModel(random_model(**options), "cpu").export_onnx(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_names_its_files_and_replaces_no_model(model_file, tmp_path):
    names = ["m.onnx", "m.int8.onnx", "m.step.onnx", "m.step.int8.onnx", "m.lm-tokens.txt"]
    files = results("lm", "export", model_file, "-o", tmp_path / "m.onnx")["files"]
    assert files == [str(tmp_path / name) for name in names]
    (tmp_path / "m.step.onnx").write_bytes(model_file.read_bytes())
    assert_one_error(run("lm", "export", model_file, "-o", tmp_path / "m.onnx"), "m.step.onnx")
    assert (tmp_path / "m.step.onnx").read_bytes() == model_file.read_bytes()
