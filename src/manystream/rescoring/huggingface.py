"""A causal language model from the Hugging Face hub or a folder, as a scorer of texts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from manystream.lm.scoring.spelling import is_filler
from manystream.lm.text.scripts import UNSPACED, without_gaps
from manystream.runtime.devices import pick_device, pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath

_BATCH_TOKENS = 384
_LONGEST_WINDOW = 1024  # tokens; a longer text is scored in several windows, each from a fresh start
_PROBES = "The cat sat on the mat.", "The cat sat in a box.", "The dog ran."
_PRONOUN = re.compile(r"(?<!\S)i(?=$|[\s'])")


def as_written(text: str) -> str:
    """Such models learnt from written text, so a plain transcript gets a capital and a full stop."""
    text = " ".join(word for word in text.split() if not is_filler(word))
    if text.isupper() or text.islower():
        text = _PRONOUN.sub("I", text.lower())
        text = text[:1].upper() + text[1:]
    if UNSPACED.search(text):
        text = without_gaps(text)
    return text + ("" if text and not text[-1].isalnum() else "。" if UNSPACED.match(text[-1:]) else ".")


class _PrefixTree:
    """Token sequences as one batch, in which a shared prefix appears once. Node 0 is the start token."""

    def __init__(self, start_id: int) -> None:
        self.ids, self.depths, self.parents = [start_id], [0], [0]
        self._children: dict[tuple[int, int], int] = {}
        self.asked: list[tuple[int, int, int]] = []  # a text's row, a node, and the token that follows it

    def add(self, row: int, tokens: Sequence[int]) -> None:
        node = 0
        for depth, token in enumerate(tokens, 1):
            self.asked.append((row, node, token))
            if depth < len(tokens):
                if (node, token) not in self._children:
                    self._children[node, token] = len(self.ids)
                    self.ids.append(token)
                    self.depths.append(depth)
                    self.parents.append(node)
                node = self._children[node, token]

    def visible(self) -> np.ndarray:
        """Return, for each node, which nodes are itself or its ancestors."""
        mask = np.eye(len(self.ids), dtype=bool)
        for node, parent in enumerate(self.parents):
            mask[node] |= mask[parent]
        return mask


@contextmanager
def quietly(transformers: Any) -> Iterator[None]:
    logging = transformers.utils.logging
    level, has_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bar:
            logging.enable_progress_bar()


def import_transformers(user: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise OptionError(
            f'{user} needs Transformers; run pip install transformers, or pip install ".[speech]" in a clone'
        ) from None
    return transformers


def _load(name: str) -> tuple[Any, Any]:
    """Only safetensors are read, and never a model's own code."""
    transformers = import_transformers("--hf-lm")
    remedy = "give a causal language model with safetensors weights, by its folder or its name on the Hugging Face hub"
    try:
        with quietly(transformers):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            kinds = config.architectures or ["CausalLM"]
            if config.is_encoder_decoder or not any(kind.endswith(("CausalLM", "LMHeadModel")) for kind in kinds):
                raise InputError(f"{name}: is a {kinds[0]}; {remedy}")
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True, dtype="float32"
            )
    except InputError:
        raise
    except Exception as error:  # the hub, the tokenizer and the weights each have their own kinds
        raise InputError(f"{name}: cannot be loaded ({' '.join(str(error).split()):.100}); {remedy}") from None
    return tokenizer, model.eval()


class HuggingFaceScorer:
    """A `TextScorer`. Texts that begin alike are computed once, where the architecture allows it."""

    def __init__(self, name: FilePath, *, device: str = "auto", threads: int | None = None) -> None:
        self._device, self._threads, name = pick_device(device), pick_threads(threads), os.fspath(name)
        with watching_memory("choose a smaller --hf-lm, or --device cpu"):
            self._tokenizer, model = _load(name)
            self._model = model.to(self._device)
        marks = (getattr(self._tokenizer, f"{mark}_token_id") for mark in ("bos", "cls", "eos"))
        start_id = next((number for number in marks if number is not None), None)
        if start_id is None or len(self._tokenizer) < 2:
            raise InputError(
                f"{name}: has no tokenizer with a start or end token; save the model's tokenizer beside it"
            )
        self._start_id: int = start_id
        limits = (getattr(model.config, key, None) for key in ("max_position_embeddings", "sliding_window"))
        self._window = min([_LONGEST_WINDOW, *filter(None, limits)])
        self._takes_trees = self._scores_trees_rightly()

    def _scores_trees_rightly(self) -> bool:
        """Recurrent models, and those that take positions from the mask, fail or give other scores."""
        expected = self._scores(_PROBES, in_trees=False)
        try:
            return np.allclose(self._scores(_PROBES, in_trees=True), expected, atol=1e-2)
        except Exception:
            return False

    def _trees(self, texts: Sequence[str], most_nodes: int) -> Iterator[_PrefixTree]:
        encoded = self._tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)
        windows = sorted(
            (tokens[start : start + self._window], row)
            for row, tokens in enumerate(encoded["input_ids"])
            for start in range(0, len(tokens), self._window)
        )
        tree = _PrefixTree(self._start_id)
        for tokens, row in windows:
            if tree.asked and len(tree.ids) + len(tokens) > most_nodes:
                yield tree
                tree = _PrefixTree(self._start_id)
            tree.add(row, tokens)
        if tree.asked:
            yield tree

    def _scores(self, texts: Sequence[str], in_trees: bool) -> np.ndarray:
        import torch

        totals = np.zeros(len(texts))
        for tree in self._trees(texts, min(self._window, _BATCH_TOKENS) if in_trees else 0):
            inputs = {"input_ids": torch.tensor([tree.ids])}
            if in_trees:
                hidden = torch.from_numpy(~tree.visible())[None, None]
                inputs["attention_mask"] = hidden * torch.finfo(torch.float32).min
                inputs["position_ids"] = torch.tensor([tree.depths])
            rows, nodes, tokens = np.transpose(tree.asked)
            with torch.inference_mode():
                inputs = {name: tensor.to(self._device) for name, tensor in inputs.items()}
                logits = self._model(**inputs, use_cache=False).logits[0]
                scores = logits[nodes, tokens] - logits.logsumexp(dim=1)[nodes]
            np.add.at(totals, rows, scores.cpu().numpy())
        return totals

    def log_probabilities(self, texts: Sequence[str]) -> np.ndarray:
        import torch

        threads_before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with watching_memory("choose a smaller --hf-lm, or --device cpu"):
                return self._scores(list(map(as_written, texts)), self._takes_trees) if texts else np.zeros(0)
        finally:
            torch.set_num_threads(threads_before)
