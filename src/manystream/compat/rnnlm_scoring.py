"""Score text as rnnlm does, and print the lines that its users' scripts parse.

Every line break is an end mark. Unknown words are left out of perplexity, and get 10⁻⁵ in an n-best list.
"""

import math
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from manystream.lm.base import sentence_sums
from manystream.lm.model import LanguageModel
from manystream.lm.predictor import LN_10
from manystream.lm.scoring.recurrent import RecurrentPredictor
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.numbered import Numbered, join_as_lines
from manystream.lm.text.reading import Source
from manystream.lm.text.vocabulary import END_ID, LINE_CODE, START_CODE, UNSEEN_CODE
from manystream.runtime.errors import InputError
from manystream.runtime.files import display_name, nonblank_lines, read_text, whole_lines

# The log10 scores of an unknown word. In running text it is scored only if the other model knows it.
_UNKNOWN_IN_LIST = -5
_UNKNOWN_IN_TEXT = -8
_ID_AND_WORDS = re.compile(r"(\S+)(.*)", re.ASCII)
_BLOCKS_AT_ONCE = 5  # of text: enough for each depth of the prefix tree to fill its batches
_LEAD_TOKENS = 200  # a new block of lists first reads this many tokens of earlier first hypotheses, to find its state


class OtherModel:
    """The file of `-lm-prob`. It has a line for each token, which starts with another model's plain probability."""

    def __init__(self, path: str, network_weight: float) -> None:
        self.network_weight = network_weight
        self._name = display_name(path)
        self._lines = nonblank_lines(path)

    def _parse(self, line_number: int, line: str) -> float:
        try:
            probability = float(line.split()[0])
        except ValueError:
            probability = math.nan
        if not 0 <= probability <= 1:
            raise InputError(
                f"{self._name}, line {line_number}: not a probability; give plain numbers from 0 to 1, not logs"
            )
        return probability

    def read(self, count: int) -> np.ndarray:
        """Return the probabilities of the next `count` tokens."""
        probabilities = np.array([self._parse(line_number, line) for line_number, line in islice(self._lines, count)])
        if len(probabilities) < count:
            raise InputError(f"{self._name}: fewer lines than the text has tokens; give one for each word and line end")
        return probabilities

    def mix(self, network_probabilities: np.ndarray, other_probabilities: np.ndarray) -> np.ndarray:
        """Return the two models' probabilities, interpolated by `-lambda`."""
        return self.network_weight * network_probabilities + (1 - self.network_weight) * other_probabilities


def _log10(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log10(probabilities)


class _Hypotheses(NamedTuple):
    """Some consecutive lines of a file of n-best lists."""

    utterances: list[str]  # each line's id
    codes: np.ndarray
    ends: np.ndarray  # the index in `codes` after each line's end


class _CarriedContext:
    """Scores blocks of n-best lists with a network that carries its state from one utterance to the next.

    An utterance starts from the state after the first hypothesis of the one before. No state is kept between blocks.
    Instead each block begins with a *lead*: the latest first hypotheses, which the network reads again.
    """

    def __init__(self, predictor: RecurrentPredictor) -> None:
        self._predictor = predictor
        self._lead = [np.array([END_ID])]  # rnnlm begins by reading one end mark
        self._last_utterance: str | None = None

    def losses(self, block: _Hypotheses) -> np.ndarray:
        """Return the loss of each code in the next block."""
        previous_utterances = [self._last_utterance, *block.utterances[:-1]]
        pairs = zip(block.utterances, previous_utterances, strict=True)
        is_first = np.array([utterance != previous for utterance, previous in pairs])

        lead_ends = np.cumsum([len(sentence) for sentence in self._lead])
        lead_tokens = lead_ends[-1]
        codes = np.concatenate([*self._lead, block.codes])
        ends = np.append(lead_ends, lead_tokens + block.ends)
        losses = self._predictor.sentences(codes, ends, share=True, follows=self._predecessors(is_first))

        self._extend_lead(block, is_first)
        self._last_utterance = block.utterances[-1]
        return losses[lead_tokens:]

    def _predecessors(self, is_first: np.ndarray) -> np.ndarray:
        """Return the index of the sentence that each one continues, for the lead and then for the block's lines."""
        lead_size = len(self._lead)
        # The chain is the fresh state, the lead, and then the block's first hypotheses. Each continues the one before.
        chain = np.append(np.arange(-1, lead_size), lead_size + np.flatnonzero(is_first))
        # A line continues what its utterance's first hypothesis does. That may be the last sentence of the lead.
        return np.append(chain[:lead_size], chain[lead_size - 1 + is_first.cumsum()])

    def _extend_lead(self, block: _Hypotheses, is_first: np.ndarray) -> None:
        """Add the block's first hypotheses to the lead, and drop the sentences that it no longer needs."""
        starts = np.append(0, block.ends)
        self._lead += [block.codes[starts[line] : starts[line + 1]] for line in np.flatnonzero(is_first)]
        # The last utterance may go on in the next block, so `_LEAD_TOKENS` are kept before its first hypothesis.
        earlier_tokens = np.cumsum([len(sentence) for sentence in reversed(self._lead[:-1])])
        earlier_count = int(np.searchsorted(earlier_tokens, _LEAD_TOKENS)) + 1
        self._lead = self._lead[-(earlier_count + 1) :]


class TextScorer:
    """Scores the text of `-test`, and prints the results in rnnlm's format."""

    def __init__(self, model: LanguageModel, path: str, encoding: str, other: OtherModel | None, debug: int) -> None:
        self._predictor = model._recurrent
        self._carries_state = model._config.context == "carry"
        self._path = path
        self._encoding = encoding
        self._other = other
        self._debug = debug
        self._totals = np.zeros(3)  # the log10 probability under the network, the other model and their mixture
        self._token_count = 0

    def _codes(self, tokens: list[str]) -> np.ndarray:
        """Return the tokens' codes. To rnnlm a line break is an end mark, and `<s>` is an unknown word."""
        codes = self._predictor.vocabulary.codes(tokens)
        codes[codes == LINE_CODE] = END_ID
        codes[codes == START_CODE] = UNSEEN_CODE
        return codes

    def _print_totals(self, file: IO[str]) -> None:
        if self._debug <= 0 or self._token_count == 0:
            return
        network_total, other_total, mixed_total = self._totals
        with np.errstate(over="ignore"):
            network_perplexity, other_perplexity, mixed_perplexity = 10 ** (-self._totals / self._token_count)
        print(f"\ntest log probability: {network_total:f}", file=file)
        if self._other:
            weight = self._other.network_weight
            print(f"test log probability given by other lm: {other_total:f}", file=file)
            print(f"test log probability {weight:f}*rnn + {1 - weight:f}*other_lm: {mixed_total:f}", file=file)
        print(f"\nPPL net: {network_perplexity:f}", file=file)
        if self._other:
            print(f"PPL other: {other_perplexity:f}\nPPL combine: {mixed_perplexity:f}", file=file)

    def _print_heading(self) -> None:
        if self._other:
            print("Index   P(NET)          P(LM)           Word\n" + "-" * 50)
        else:
            print("Index   P(NET)          Word\n" + "-" * 34)

    def _print_words(self, codes: np.ndarray, columns: list[np.ndarray]) -> None:
        """Print a line for each token: its id, its probability in each column, and its word."""
        words = self._predictor.vocabulary.words
        unknown_line = "-1\t" + "0\t\t" * len(columns) + "OOV"
        for code, *probabilities in zip(codes.tolist(), *(column.tolist() for column in columns), strict=True):
            if code < 0:
                print(unknown_line)
            else:
                print(f"{code}\t" + "".join(f"{probability:.10f}\t" for probability in probabilities) + words[code])

    def _add_running_block(self, codes: np.ndarray, losses: np.ndarray) -> None:
        """Add a block of running text to the totals. A token counts if either model knows it."""
        scores = losses.astype(float) / -LN_10
        is_known = codes >= 0
        is_counted = is_known
        network_probabilities = np.where(is_known, 10**scores, 0)
        columns = [network_probabilities]
        if self._other:
            other_probabilities = self._other.read(len(codes))
            mixed_probabilities = self._other.mix(network_probabilities, other_probabilities)
            is_counted = is_known | (other_probabilities > 0)
            counted_probabilities = np.array([other_probabilities, mixed_probabilities])[:, is_counted]
            self._totals[1:] += _log10(counted_probabilities).sum(axis=1)
            columns.append(other_probabilities)
        self._totals[0] += np.where(is_known, scores, _UNKNOWN_IN_TEXT)[is_counted].sum()
        self._token_count += int(is_counted.sum())
        if self._debug > 1:
            self._print_words(codes, columns)

    def score_running_text(self, adaptation: float) -> None:
        """Print the text's perplexity. With `adaptation`, the network learns from it at that multiple of our rate."""
        source = Source(self._path, self._encoding, ascii_spaces=True)
        token_blocks = self._predictor.tokenizer.tokens(source, sentences=False)
        corpus = Corpus(map(self._codes, token_blocks), source.name)
        losses = self._predictor.running_losses(corpus, adaptation)
        if self._debug > 1:
            self._print_heading()
        start = 0
        for codes in corpus.blocks():
            self._add_running_block(codes, losses[start : start + len(codes)])
            start += len(codes)
        self._print_totals(sys.stdout)

    def _read_hypotheses(self) -> Iterator[_Hypotheses]:
        tokenizer = self._predictor.tokenizer
        blocks = whole_lines(read_text(self._path, self._encoding))
        while text := "".join(islice(blocks, _BLOCKS_AT_ONCE)):
            lines = _ID_AND_WORDS.findall(text)
            if not lines:
                continue
            utterances = [utterance for utterance, _ in lines]
            sentences = [sentence for _, sentence in lines]
            if tokenizer.normalizes or tokenizer.unit != "word":
                sentences = [" ".join(tokenizer.tokenize(sentence)) for sentence in sentences]
            words, numbers = Numbered.from_text(join_as_lines(sentences), ascii_spaces=True)
            yield _Hypotheses(utterances, self._codes(words)[numbers], np.flatnonzero(numbers == 0) + 1)

    def _list_scores(self, codes: np.ndarray, losses: np.ndarray) -> list[np.ndarray]:
        """Return each token's log10 score under the network, the other model and their mixture."""
        is_known = codes >= 0
        network_scores = np.where(is_known, losses.astype(float) / -LN_10, _UNKNOWN_IN_LIST)
        if not self._other:
            return [network_scores] * 3
        other_probabilities = self._other.read(len(codes))
        other_scores = _log10(other_probabilities)
        mixed_scores = _log10(self._other.mix(10**network_scores, other_probabilities))
        # A word that only the other model knows gets that model's score in all three.
        unknown_scores = np.where(other_probabilities > 0, other_scores, _UNKNOWN_IN_LIST)
        return [np.where(is_known, scores, unknown_scores) for scores in (network_scores, other_scores, mixed_scores)]

    def score_nbest_lists(self) -> None:
        """Print a score for each line of `id words`. The totals go to standard error."""
        context = _CarriedContext(self._predictor) if self._carries_state else None
        for block in self._read_hypotheses():
            if context:
                losses = context.losses(block)
            else:
                losses = self._predictor.sentences(block.codes, block.ends, share=True)
            network_scores, other_scores, mixed_scores = self._list_scores(block.codes, losses)
            self._totals += [network_scores.sum(), other_scores.sum(), mixed_scores.sum()]
            self._token_count += len(block.codes)
            line_scores = sentence_sums(mixed_scores, block.ends).tolist()
            sys.stdout.write("".join([f"{score:f}\n" for score in line_scores]))
        self._print_totals(sys.stderr)
