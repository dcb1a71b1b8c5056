"""Choose a tokenizer that suits the training text and the user's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from manystream.lm.text.normalizer import checked_language
from manystream.lm.text.piece_files import load_pieces
from manystream.lm.text.pieces import NO_PIECE, learn_pieces
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.scripts import looks_unsegmented, without_gaps
from manystream.lm.text.styles import case_of, is_plain, language_of, looks_raw
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.errors import InputError, OptionError

# Takes a number of characters, and returns about as many in all, from the start of each of the text's files.
Sampler = Callable[[int], Sequence[str]]

STYLE_CHARACTERS = 200_000
_PIECE_CHARACTERS = 8_000_000  # from which pieces are learnt; a quarter of that in a script without spaces
_DEFAULT_PIECES, _FEWEST_PIECES, _FEWEST_USES = 8192, 300, 3
_MOST_UNSPELT = 0.2  # of the tokens, for a tokenizer that matches the text


def _language(samples: Sequence[str], options: Mapping[str, Any]) -> str | None:
    return checked_language(options.get("language")) or language_of("\n".join(samples))


def _unit(samples: Sequence[str], options: Mapping[str, Any]) -> str:
    if "tokenizer" in options:
        if options.get("unit", "subword") != "subword":
            raise OptionError("--tokenizer needs --unit subword; leave one of them out")
        return "subword"
    return options.get("unit") or ("char" if looks_unsegmented("\n".join(samples)) else "word")


def new_tokenizer(sample: Sampler, options: Mapping[str, Any], name: str) -> Tokenizer:
    """Raw prose is normalised, and prepared text is left as it is, unless the options say otherwise."""
    samples = sample(STYLE_CHARACTERS)
    unit, normalizes = _unit(samples, options), options.get("normalize", any(map(looks_raw, samples)))
    tokenizer = Tokenizer("word" if unit == "subword" else unit, normalizes, _language(samples, options))
    if unit != "subword":
        return tokenizer
    size = _PIECE_CHARACTERS // (4 if looks_unsegmented("\n".join(samples)) else 1)
    text = "\n".join(samples if "tokenizer" in options and normalizes else sample(size))
    return _with_pieces(tokenizer, text, options, name)


def _with_pieces(of_words: Tokenizer, text: str, options: Mapping[str, Any], name: str) -> Tokenizer:
    if "vocab" in options or ("tokenizer" in options and options.keys() & {"min_count", "max_vocab"}):
        raise OptionError("the pieces are the vocabulary; leave out --vocab, and with --tokenizer its limits too")
    words = [word for word in without_gaps(of_words.prepare(text)).split() if word not in SPELLINGS]
    if "tokenizer" in options:
        pieces = load_pieces(options["tokenizer"])
        cut = list(chain.from_iterable(pieces.cut(words[:5000])))
        if cut.count(NO_PIECE) > _MOST_UNSPELT * len(cut):
            raise InputError(
                f"{options['tokenizer']}: cannot spell {cut.count(NO_PIECE) / len(cut):.0%} of {name}; "
                "give the tokenizer of a recogniser for that language, or --unit subword alone to learn one"
            )
    else:
        size = options.get("max_vocab", _DEFAULT_PIECES)
        if size < _FEWEST_PIECES:
            raise OptionError(f"--max-vocab {size} leaves no room for word pieces; give {_FEWEST_PIECES} or more")
        pieces = learn_pieces(words, size - 2, options.get("min_count", _FEWEST_USES))  # </s> and <unk> are added
    tokenizer, distinct = replace(of_words, unit="subword", pieces=pieces), set(words)
    case = case_of(distinct)
    if tokenizer.normalizes or case == "mixed" or not is_plain(sorted(distinct)) or looks_raw(text[:STYLE_CHARACTERS]):
        return tokenizer
    # No vocabulary of words will show how this prepared text was spelt, so the tokenizer keeps that.
    tokenizer = replace(tokenizer, case=case or "lower")
    irregular = (word for word in distinct if tokenizer.recased(tokenizer.normalizer.normalize(word)) != word)
    return replace(tokenizer, irregular=frozenset(irregular))


def continued_tokenizer(
    old: Tokenizer, vocabulary: Vocabulary, sample: Sampler, options: Mapping[str, Any]
) -> Tokenizer:
    """Return the tokenizer with which a model learns from new text, which must come out in the model's spelling."""
    language, samples = checked_language(options.get("language")), sample(STYLE_CHARACTERS)
    if old.unit == "word" and looks_unsegmented("\n".join(samples)):
        raise InputError(
            "--init's model reads words, and the text is not cut into words; segment it, or leave --init out"
        )
    if old.normalizes:
        return replace(old, normalizes=options.get("normalize", True), language=language or old.language)
    case = old.case if old.pieces else case_of(vocabulary.words) or "lower"
    was_plain = case in ("lower", "upper") and (old.pieces is not None or is_plain(vocabulary.words))
    differs = any(looks_raw(text) or case_of(set(text.split())) not in (case, None) for text in samples)
    if not options.get("normalize", was_plain and differs):
        return old
    return replace(old, normalizes=True, language=_language(samples, options), case=case if was_plain else None)
