"""Made-up text with a known entropy, a plain model to compare with, and a way to run the command."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from manystream.kernels.ngram_keys.reference import keys_of
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not in ../shared/data")
SMALL = {"hidden": 24, "epochs": 3, "device": "cpu"}
COMMAND = [sys.executable, "-m", "manystream"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "src")}

# Six tokens a sentence: 4 subjects, 3 places and 2 verbs to choose from. The verb agrees with the subject.
GRAMMAR_PERPLEXITY = math.exp(math.log(4 * 3 * 2) / 6)


def grammar_sentences(count, seed=0):
    random = np.random.default_rng(seed)
    sentences = []
    for _ in range(count):
        subject = random.choice(["cat", "dog", "cats", "dogs"])
        verb = random.choice(["sleep", "run"]) + ("" if subject.endswith("s") else "s")
        sentences.append(f"the {subject} near {random.choice(['home', 'town', 'school'])} {verb}")
    return sentences


def zipf_sentences(count, seed=0, words=40):
    random = np.random.default_rng(seed)
    return [[f"w{1 + word % words}" for word in random.zipf(1.6, random.integers(1, 9))] for _ in range(count)]


def random_model(
    cell="lstm", output="class", layers=1, tied=False, context="carry", hidden=10, words=23, seed=0, **options
):
    """Large random weights, so that every one of them matters."""
    cell, activation = ("elman", cell) if cell in ("sigmoid", "tanh") else (cell, "tanh")
    config = ModelConfig(cell, activation, hidden, layers, output, tied, "word", context, **options)
    counts = np.arange(words, 0, -1) ** 2
    bounds = class_bounds(counts, 5) if output == "class" else None
    vocabulary = Vocabulary(["</s>", "<unk>", *(f"w{i}" for i in range(2, words))], counts, bounds, config.imported)
    random = np.random.default_rng(seed)
    shapes = config.shapes(words, vocabulary.class_count)
    weights = {name: random.normal(0, 1.2 / hidden**0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    return StoredModel(config, vocabulary, weights, {}, Tokenizer("word"))


def with_ngram_vectors(model, sentences):
    """The model with a large random vector for each n-gram of the sentences."""
    ids = np.concatenate([[*(int(word[1:]) for word in sentence), 0] for sentence in sentences])
    keys = np.unique(keys_of(np.stack([np.roll(ids, back) for back in range(4)], axis=1)))
    config = replace(model.config, ngram_vectors=len(keys))
    vectors = np.random.default_rng(0).normal(0, 0.5, (len(keys), config.ngram_width)).astype(np.float32)
    weights = model.weights | {"ngrams.vectors": vectors}
    return model._replace(config=config, vocabulary=model.vocabulary.with_ngrams(keys), weights=weights)


def torch_losses(model, weights, ids):
    """The loss of each id after `</s>`, a word at a time with PyTorch's own cells. Shares no code with ours."""
    import torch

    config, bounds = model.config, model.vocabulary.class_bounds.tolist()
    blank = [(torch.zeros(1, config.hidden, dtype=torch.float64),) * 2] * config.layers
    states, losses = blank, []
    for previous, target in zip([0, *ids], ids, strict=False):
        states = list(blank if previous == 0 and config.context == "independent" else states)
        x = weights["embedding"][previous][None]
        for layer, (h, c) in enumerate(states):
            input_weights = weights.get(f"layers.{layer}.input", torch.eye(config.hidden, dtype=torch.float64))
            recurrent, bias = weights[f"layers.{layer}.recurrent"], weights[f"layers.{layer}.bias"]
            if config.cell == "lstm":
                x, c = torch.lstm_cell(x, (h, c), input_weights.T, recurrent.T, bias, 0 * bias)
            elif config.cell == "gru":
                x = torch.gru_cell(x, h, input_weights.T, recurrent.T, bias, 0 * bias)
            else:
                x = getattr(torch, config.activation)(x @ input_weights + h @ recurrent + bias)
            states[layer] = x, c
        logits = weights.get("output.weights", weights["embedding"]) @ x[0] + weights["output.bias"]
        group = int(model.vocabulary.class_of[target])
        loss = torch.logsumexp(logits[bounds[group] : bounds[group + 1]], 0) - logits[target]
        if config.output == "class":
            loss = loss - torch.log_softmax(weights["classes.weights"] @ x[0] + weights["classes.bias"], 0)[group]
        losses.append(loss)
    return torch.stack(losses)


def torch_weights(model):
    import torch

    return {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in model.weights.items()}


def run(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=ENVIRONMENT, timeout=300, **options)


def results(*arguments, **options):
    process = run(*arguments, "--json", **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def assert_one_error(process, message, status=1):
    assert (process.returncode, process.stdout) == (status, "")
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert message in process.stderr
