"""A stand-in for KenLM's `lmplz`. Text is taken as it is written, and a blank line is a sentence of no words."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from manystream.compat.arguments import Parser
from manystream.lm.ngram.arpa_writing import write_arpa
from manystream.lm.ngram.counting import NumberedText
from manystream.lm.ngram.estimation import choose_resources, cutoffs_by_order
from manystream.lm.ngram.kneser_ney import FALLBACK_DISCOUNTS, Smoothing, estimate
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.corpus import Corpus, Spelled, read_codes
from manystream.lm.text.reading import END, LINE_END, START, UNKNOWN, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, Vocabulary
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import NGRAM
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress

_UNKNOWN_ID = 1
_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_WITHOUT_EFFECT = ("--minimum_block", "--sort_block", "--block_count", "--vocab_estimate")


def _parser() -> Parser:
    parser = Parser("manystream lmplz", description="Estimate a modified Kneser-Ney model, with the flags of lmplz.")
    add = parser.add_argument
    add("-o", "--order", type=int, required=True, help="Number of words in the longest n-gram.")
    add("--text", default="-", help="The text, with one sentence a line. Default: standard input.")
    add("--arpa", default="-", help="Where to write the model. Default: standard output.")
    add("-S", "--memory", help="Memory limit, such as 80%% or 4G. A bare number counts kilobytes.")
    add("-T", "--temp_prefix", help="The folder for temporary files, or the start of a path in it.")
    add("--prune", type=int, nargs="+", default=[0], help="For each order, drop n-grams seen at most this often.")
    add("--limit_vocab_file", help="Drop the n-grams that have a word which is not in this file.")
    add("--discount_fallback", type=float, nargs="*", help="Discounts for too small a text. Default: 0.5 1 1.5.")
    add("--skip_symbols", action="store_true", help="Treat <s>, </s> and <unk> in the text as white space.")
    add("--interpolate_unigrams", type=str.lower, choices=_TRUTH, nargs="?", const="1", default="1", metavar="0|1",
        help="With 0, <unk> gets all the probability that the discounts leave over, as in SRILM.")  # fmt: skip
    add("--vocab_pad", type=int, default=0, help="Give <unk> its share of a vocabulary of at least this size.")
    add("--threads", type=int, help="Number of threads. Default: all cores.")
    for flag in _WITHOUT_EFFECT:
        add(flag, help="Has no effect.", metavar="X")
    for flag in ("--verbose_header", "--renumber"):
        add(flag, action="store_true", help="Has no effect.")
    return parser


def _in_our_units(memory: str | None) -> str | None:
    """In KenLM's sizes, a prefix is a power of 1024, and a bare number counts kilobytes."""
    if memory is None or not re.fullmatch(r"(?i)[\d.]+[kmgt]?", memory):
        return memory
    return f"{memory}i" if memory[-1].isalpha() else f"{memory}Ki"


def _smoothing(flags: argparse.Namespace) -> Smoothing:
    given = flags.discount_fallback or FALLBACK_DISCOUNTS
    discounts = [*given, *[given[-1]] * (3 - len(given))]
    if len(discounts) > 3 or not all(0 <= discount <= count for count, discount in enumerate(discounts, 1)):
        raise OptionError("--discount_fallback takes up to three discounts, from 0 to at most 1, 2 and 3")
    interpolates = _TRUTH[flags.interpolate_unigrams]
    if flags.vocab_pad and not interpolates:
        raise OptionError("--vocab_pad cannot go with --interpolate_unigrams 0; leave one out")
    cutoffs = cutoffs_by_order(flags.prune, flags.order, "--prune")
    return Smoothing(cutoffs, discounts, flags.vocab_pad, None if interpolates else _UNKNOWN_ID)


def _read(source: Source, skips_marks: bool, threads: int) -> tuple[Corpus, list[str]]:
    """Return the text, and the word of each id."""
    words = [END, UNKNOWN]

    def spell(new_words: list[str]) -> Spelled:
        codes = np.full(len(new_words), END_ID, np.int32)
        lengths = np.ones(len(new_words), np.int64)
        for index, word in enumerate(new_words):
            if word in (START, END, UNKNOWN):
                if not skips_marks:
                    raise InputError(f"{source.name}: holds {word}, which lmplz reserves; add --skip_symbols")
                lengths[index] = 0
            elif word != LINE_END:
                codes[index] = len(words)
                words.append(word)
        return Spelled(codes, np.arange(len(codes)), lengths)

    return Corpus(read_codes(source, "word", spell, threads), source.name), words


def _by_frequency(corpus: Corpus, words: list[str], allowed: set[str] | None) -> tuple[NumberedText, Vocabulary]:
    """Put the marks first, then the allowed words by falling count, and then the others."""
    counts = corpus.counts(len(words))
    is_banned = np.array([allowed is not None and word not in allowed for word in words[2:]], bool)
    ranked = np.append([END_ID, _UNKNOWN_ID], 2 + np.lexsort((-counts[2:], is_banned)))
    kept = ranked[: len(words) - is_banned.sum()]
    text = NumberedText(corpus, ranked.argsort().astype(np.int32), len(kept), len(words))
    return text, Vocabulary([words[index] for index in kept], counts[kept])


def main(arguments: Sequence[str]) -> None:
    flags = _parser().parse_args(arguments)
    smoothing = _smoothing(flags)
    folder = flags.temp_prefix
    if folder is not None and not os.path.isdir(folder):
        folder = os.path.dirname(folder) or "."
    resources = choose_resources(flags.threads, _in_our_units(flags.memory), folder)
    check_outputs([None if flags.arpa == "-" else flags.arpa], [flags.text, flags.limit_vocab_file], NGRAM)
    allowed = None
    if flags.limit_vocab_file:
        word_list = Source(Path(flags.limit_vocab_file), ascii_spaces=True)
        allowed = {word for words in word_list.tokens("word") for word in words}
    source = Source(Path(flags.text), longest_line=math.inf, ascii_spaces=True)
    with Progress(True) as progress:
        text, vocabulary = _by_frequency(*_read(source, flags.skip_symbols, resources.threads), allowed)
        progress.say(f"{len(text.corpus):,} tokens, a vocabulary of {len(vocabulary):,} words")
        trie = estimate(text, smoothing, resources, progress)
    write_arpa(NgramPredictor(vocabulary, Tokenizer("word"), trie, resources.threads), flags.arpa)
