"""Score text as rnnlm does, and print what its users' scripts parse.

Every line break is an end mark. Unknown words are left out of perplexity, and cost 10⁻⁵ in an n-best list.
"""

import math
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import IO

import numpy as np

from manystream.lm.base import sentence_sums
from manystream.lm.model import LanguageModel
from manystream.lm.predictor import LN_10
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.numbered import Numbered, one_a_line
from manystream.lm.text.reading import Source
from manystream.lm.text.vocabulary import END_ID, LINE_CODE, START_CODE, UNSEEN_CODE
from manystream.runtime.errors import InputError
from manystream.runtime.files import display_name, filled_lines, read_text, whole_lines

_UNKNOWN_IN_LIST, _UNKNOWN_IN_TEXT = -5, -8
_ID_AND_WORDS = re.compile(r"(\S+)(.*)", re.ASCII)
_BLOCKS_AT_ONCE = 5  # of text: enough for each depth of the prefix tree to fill batches
_LEAD_TOKENS = 200  # of earlier first choices, which a new block of lists reads to find its state


class OtherModel:
    """`-lm-prob`: a plain probability first on each line, one line for each token."""

    def __init__(self, path: str, network_weight: float) -> None:
        self._name, self._lines, self.network_weight = display_name(path), filled_lines(path), network_weight

    def _chance(self, number: int, line: str) -> float:
        try:
            chance = float(line.split()[0])
        except ValueError:
            chance = math.nan
        if not 0 <= chance <= 1:
            raise InputError(
                f"{self._name}, line {number}: not a probability; give plain numbers from 0 to 1, not logs"
            )
        return chance

    def take(self, count: int) -> np.ndarray:
        chances = np.array([self._chance(*pair) for pair in islice(self._lines, count)])
        if len(chances) < count:
            raise InputError(f"{self._name}: fewer lines than the text has tokens; give one for each word and line end")
        return chances

    def mixed(self, network: np.ndarray, own: np.ndarray) -> np.ndarray:
        return self.network_weight * network + (1 - self.network_weight) * own


def _log10(chances: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log10(chances)


class Test:
    def __init__(self, model: LanguageModel, path: str, encoding: str, other: OtherModel | None, debug: int) -> None:
        self._predictor, self._path, self._encoding = model._recurrent, path, encoding
        self._other, self._debug, self._carries = other, debug, model._config.context == "carry"
        self._totals, self._count = np.zeros(3), 0  # the network's, the other model's and the mixture's

    def _codes(self, tokens: list[str]) -> np.ndarray:
        codes = self._predictor.vocabulary.codes(tokens)
        return np.where(codes == LINE_CODE, END_ID, np.where(codes == START_CODE, UNSEEN_CODE, codes))

    def _report(self, file: IO[str]) -> None:
        if self._debug > 0 and self._count:
            network, other, mixed = self._totals
            with np.errstate(over="ignore"):
                perplexities = 10 ** (-self._totals / self._count)
            print(f"\ntest log probability: {network:f}", file=file)
            if self._other:
                weight = self._other.network_weight
                print(f"test log probability given by other lm: {other:f}", file=file)
                print(f"test log probability {weight:f}*rnn + {1 - weight:f}*other_lm: {mixed:f}", file=file)
            print(f"\nPPL net: {perplexities[0]:f}", file=file)
            if self._other:
                print(f"PPL other: {perplexities[1]:f}\nPPL combine: {perplexities[2]:f}", file=file)

    def _print_words(self, codes: np.ndarray, *columns: np.ndarray) -> None:
        words = self._predictor.vocabulary.words
        for code, *chances in zip(codes.tolist(), *(column.tolist() for column in columns), strict=True):
            known = f"{code}\t" + "".join(f"{chance:.10f}\t" for chance in chances) + words[max(code, 0)]
            print(known if code >= 0 else "-1\t" + "0\t\t" * len(chances) + "OOV")

    def running(self, adaptation: float) -> None:
        source = Source(self._path, self._encoding, ascii_spaces=True)
        blocks = self._predictor.tokenizer.tokens(source, sentences=False)
        corpus = Corpus(map(self._codes, blocks), source.name)
        losses, done, other = self._predictor.in_order(corpus, adaptation), 0, self._other
        if self._debug > 1:
            headings = (
                ("Index   P(NET)          P(LM)           Word", 50) if other else ("Index   P(NET)          Word", 34)
            )
            print(f"{headings[0]}\n{'-' * headings[1]}")
        for codes in corpus.blocks():
            scores, known = losses[done : (done := done + len(codes))].astype(float) / -LN_10, codes >= 0
            columns = [np.where(known, 10**scores, 0), *([other.take(len(codes))] if other else [])]
            counted = known | (columns[-1] > 0)
            self._count += int(counted.sum())
            self._totals[0] += np.where(known, scores, _UNKNOWN_IN_TEXT)[counted].sum()
            if other:
                self._totals[1:] += _log10(np.array([columns[1], other.mixed(*columns)])[:, counted]).sum(axis=1)
            if self._debug > 1:
                self._print_words(codes, *columns)
        self._report(sys.stdout)

    def _list_blocks(self) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
        """Each line's id, the codes, and where each line ends."""
        blocks = whole_lines(read_text(self._path, self._encoding))
        while text := "".join(islice(blocks, _BLOCKS_AT_ONCE)):
            lines = _ID_AND_WORDS.findall(text)
            if lines:
                bodies = [body for _, body in lines]
                if (tokenizer := self._predictor.tokenizer).normalizes or tokenizer.unit != "word":
                    bodies = [" ".join(tokenizer.tokenize(body)) for body in bodies]
                words, numbers = Numbered.from_text(one_a_line(bodies), ascii_spaces=True)
                yield [key for key, _ in lines], self._codes(words)[numbers], np.flatnonzero(numbers == 0) + 1

    def lists(self) -> None:
        """In carry mode, an utterance starts from the state after the first hypothesis of the one before."""
        # rnnlm begins by reading one end mark. The last sentence of the lead is the latest first hypothesis.
        lead, previous, other = [np.array([END_ID])] * self._carries, None, self._other
        for keys, codes, ends in self._list_blocks():
            if self._carries:
                opens = np.array([key != before for key, before in zip(keys, [previous, *keys], strict=False)])
                chain = np.append(np.arange(-1, len(lead)), len(lead) + np.flatnonzero(opens))
                follows = np.append(chain[: len(lead)], chain[len(lead) - 1 + opens.cumsum()])
                lead_ends, starts = np.cumsum(list(map(len, lead))), np.append(0, ends)
                all_codes, all_ends = np.concatenate([*lead, codes]), np.append(lead_ends, lead_ends[-1] + ends)
                losses = self._predictor.sentences(all_codes, all_ends, True, follows)[lead_ends[-1] :]
                lead += [codes[starts[line] : starts[line + 1]] for line in np.flatnonzero(opens)]
                sizes = np.cumsum(list(map(len, lead[-2::-1])))
                lead, previous = lead[-2 - int(np.searchsorted(sizes, _LEAD_TOKENS)) :], keys[-1]
            else:
                losses = self._predictor.sentences(codes, ends, share=True)
            scores = np.where(codes >= 0, losses.astype(float) / -LN_10, _UNKNOWN_IN_LIST)
            columns = [scores] * 3
            if other:
                chances = other.take(len(codes))
                unknown = np.where(chances > 0, _log10(chances), _UNKNOWN_IN_LIST)
                known = scores, _log10(chances), _log10(other.mixed(10**scores, chances))
                columns = [np.where(codes >= 0, column, unknown) for column in known]
            self._totals += [column.sum() for column in columns]
            self._count += len(codes)
            sys.stdout.write("".join([f"{total:f}\n" for total in sentence_sums(columns[2], ends).tolist()]))
        self._report(sys.stderr)
