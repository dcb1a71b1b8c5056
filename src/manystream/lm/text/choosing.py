"""Choose a tokenizer that suits the training text and the user's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from manystream.lm.text.normalizer import checked_language
from manystream.lm.text.piece_files import load_pieces
from manystream.lm.text.pieces import NO_PIECE, Pieces, learn_pieces
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.scripts import looks_unsegmented, without_gaps
from manystream.lm.text.styles import case_of, is_plain, language_of, looks_raw
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath

# Takes a number of characters. Returns a sample from the start of each of the text's files, about that long in total.
Sampler = Callable[[int], Sequence[str]]

STYLE_CHARACTERS = 200_000  # the length of the sample that decides how a text is written
_PIECE_CHARACTERS = 8_000_000  # the length of the sample from which word pieces are learnt
_UNSEGMENTED_PIECE_CHARACTERS = _PIECE_CHARACTERS // 4  # the same, for a script without spaces
_DEFAULT_PIECES = 8192
_MIN_PIECES = 300
_DEFAULT_MIN_COUNT = 3  # of a pair of pieces that is merged
_TRIAL_WORDS = 5000  # a recogniser's tokenizer is tried on this many words
_MAX_UNSPELT_SHARE = 0.2  # a tokenizer that cannot spell more of the tokens than this does not match the text


def _choose_language(samples: Sequence[str], options: Mapping[str, Any]) -> str | None:
    return checked_language(options.get("language")) or language_of("\n".join(samples))


def _choose_unit(samples: Sequence[str], options: Mapping[str, Any]) -> str:
    if "tokenizer" in options:
        if options.get("unit", "subword") != "subword":
            raise OptionError("--tokenizer needs --unit subword; leave one of them out")
        return "subword"
    if options.get("unit"):
        return options["unit"]
    return "char" if looks_unsegmented("\n".join(samples)) else "word"


def new_tokenizer(sample: Sampler, options: Mapping[str, Any], name: str) -> Tokenizer:
    """Return the tokenizer for a new model of the text that is called `name` in messages.

    It normalises raw prose and leaves prepared text as it is, unless the options say otherwise.
    """
    samples = sample(STYLE_CHARACTERS)
    unit = _choose_unit(samples, options)
    normalizes = options.get("normalize", any(map(looks_raw, samples)))
    language = _choose_language(samples, options)
    if unit != "subword":
        return Tokenizer(unit, normalizes, language)

    # Learning pieces needs a longer sample, and so does finding the irregular words of prepared text.
    if "tokenizer" not in options or not normalizes:
        is_unsegmented = looks_unsegmented("\n".join(samples))
        samples = sample(_UNSEGMENTED_PIECE_CHARACTERS if is_unsegmented else _PIECE_CHARACTERS)
    return _add_pieces(Tokenizer("word", normalizes, language), "\n".join(samples), options, name)


def _add_pieces(word_tokenizer: Tokenizer, text: str, options: Mapping[str, Any], name: str) -> Tokenizer:
    """Return a tokenizer that prepares text as `word_tokenizer` does, and then cuts the words into pieces."""
    if "vocab" in options or ("tokenizer" in options and options.keys() & {"min_count", "max_vocab"}):
        raise OptionError("the pieces are the vocabulary; leave out --vocab, and with --tokenizer its limits too")
    words = [word for word in without_gaps(word_tokenizer.prepare(text)).split() if word not in SPELLINGS]
    if "tokenizer" in options:
        pieces = _load_matching_pieces(options["tokenizer"], words, name)
    else:
        pieces = _learn_new_pieces(words, options)
    tokenizer = replace(word_tokenizer, unit="subword", pieces=pieces)
    if tokenizer.normalizes:
        return tokenizer
    return _record_spelling(tokenizer, set(words), text)


def _load_matching_pieces(location: FilePath, words: list[str], name: str) -> Pieces:
    """Load a recogniser's pieces, and refuse them if they cannot spell these words."""
    pieces = load_pieces(location)
    tokens = list(chain.from_iterable(pieces.cut(words[:_TRIAL_WORDS])))
    unspelt = tokens.count(NO_PIECE)
    if unspelt > _MAX_UNSPELT_SHARE * len(tokens):
        raise InputError(
            f"{location}: cannot spell {unspelt / len(tokens):.0%} of {name}; "
            "give the tokenizer of a recogniser for that language, or --unit subword alone to learn one"
        )
    return pieces


def _learn_new_pieces(words: list[str], options: Mapping[str, Any]) -> Pieces:
    size = options.get("max_vocab", _DEFAULT_PIECES)
    if size < _MIN_PIECES:
        raise OptionError(f"--max-vocab {size} leaves no room for word pieces; give {_MIN_PIECES} or more")
    return learn_pieces(words, size - 2, options.get("min_count", _DEFAULT_MIN_COUNT))  # </s> and <unk> are added


def _record_spelling(tokenizer: Tokenizer, distinct_words: set[str], text: str) -> Tokenizer:
    """Return the tokenizer with the case and the irregular words of a text that has one case and no punctuation.

    A vocabulary of words would show how the text was spelt. One of pieces does not, so the tokenizer must keep it.
    """
    case = case_of(distinct_words)
    if case == "mixed" or not is_plain(sorted(distinct_words)) or looks_raw(text[:STYLE_CHARACTERS]):
        return tokenizer
    tokenizer = replace(tokenizer, case=case or "lower")
    normalize = tokenizer.normalizer.normalize
    irregular = frozenset(word for word in distinct_words if tokenizer.recased(normalize(word)) != word)
    return replace(tokenizer, irregular=irregular)


def continued_tokenizer(
    old: Tokenizer, vocabulary: Vocabulary, sample: Sampler, options: Mapping[str, Any]
) -> Tokenizer:
    """Return the tokenizer with which a trained model learns from new text.

    The new text must come out spelt as the model's earlier text was, so it may have to be normalised.
    """
    language = checked_language(options.get("language"))
    samples = sample(STYLE_CHARACTERS)
    if old.unit == "word" and looks_unsegmented("\n".join(samples)):
        raise InputError(
            "--init's model reads words, and the text is not cut into words; segment it, or leave --init out"
        )
    if old.normalizes:
        return replace(old, normalizes=options.get("normalize", True), language=language or old.language)

    old_case = old.case if old.pieces else (case_of(vocabulary.words) or "lower")
    was_plain = old_case in ("lower", "upper") and (old.pieces is not None or is_plain(vocabulary.words))
    style_differs = any(looks_raw(text) or case_of(set(text.split())) not in (old_case, None) for text in samples)
    if not options.get("normalize", was_plain and style_differs):
        return old
    case = old_case if was_plain else None
    return replace(old, normalizes=True, language=_choose_language(samples, options), case=case)
