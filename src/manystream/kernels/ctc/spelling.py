"""What a label does to a hypothesis's text: its place in the tries, its finished words and their scores."""

import math

from manystream.kernels.ctc import LISTED, NO_WORD, SPACE
from manystream.kernels.ctc.records import KEPT_LETTERS, word_at
from manystream.kernels.native.records import Record, bytes_of
from manystream.kernels.native.tries import find_symbol
from manystream.kernels.native.vector import bytes_at, doubles_at, inlined, ints_at, not_inlined, pointer_to
from manystream.kernels.ngram.cpu import read_word, table_at

_LN_10 = math.log(10)
_MULTIPLIER = 0x5851F42D4C957F2D


@inlined
def mixed(hashed: int, value: int) -> int:
    return ((hashed ^ hashed >> 32) + value + 1) * _MULTIPLIER


@inlined
def _child(symbols: int, children: int, node: int, symbol: int) -> int:
    return find_symbol(ints_at(symbols), ints_at(children)[node], ints_at(children)[node + 1], symbol)


@inlined
def _follow_hot(search: Record, hypothesis: Record, symbol: int) -> None:
    if search.hot_bonus != 0:
        node = hypothesis.hot_node
        child = _child(search.hot_symbols, search.hot_children, node, symbol)
        while child < 0 and node > 0:
            node = ints_at(search.hot_fails)[node]
            child = _child(search.hot_symbols, search.hot_children, node, symbol)
        hypothesis.hot_node = max(child, 0)
        hypothesis.earned += search.hot_bonus * doubles_at(search.hot_rewards)[hypothesis.hot_node]


@inlined
def ngram_loss(search: Record, stream: Record, word: int, code: int) -> float:
    """Return the loss of `code` after a finished word. The next word's record gets the context after it."""
    if not search.table:
        return 0.0
    table, contexts = table_at(search.table, 0), ints_at(stream.contexts)
    context, following = pointer_to(contexts, word * table.reach), pointer_to(contexts, stream.word_count * table.reach)
    return -_LN_10 * read_word(table, context, code, following)


@not_inlined
def _finished_word(search: Record, stream: Record, hypothesis: Record) -> int:
    before, word = word_at(stream.words, hypothesis.word), word_at(stream.words, stream.word_count)
    code = ints_at(search.lexicon_codes)[hypothesis.node] if hypothesis.node >= 0 else NO_WORD
    loss, penalty = 0.0, 0.0
    if code >= 0 or search.unknown_id >= 0:
        loss = ngram_loss(search, stream, hypothesis.word, code if code >= 0 else search.unknown_id)
    else:  # a closed vocabulary: only the context counts
        ngram_loss(search, stream, hypothesis.word, NO_WORD)
    if code < 0:
        loss += search.unknown_loss + search.letter_loss * hypothesis.length
        penalty = search.unknown_penalty + search.letter_penalty * hypothesis.length
        if code == LISTED:  # it is not just any unknown word
            penalty = -search.scale * search.unknown_loss * (search.unknown_id >= 0)
    word.loss = before.loss + loss
    word.score = before.score - search.scale * loss + search.word_bonus - penalty
    word.correction = before.correction
    word.recent = before.recent << search.history_bits ^ hypothesis.word_hash
    word.parent, word.length, word.reading = hypothesis.word, min(hypothesis.length, KEPT_LETTERS), -1
    for place in range(word.length):
        bytes_of(word)[place] = bytes_of(hypothesis)[place]
    stream.word_count += 1
    return stream.word_count - 1


@inlined
def end_word(search: Record, stream: Record, hypothesis: Record) -> None:
    if hypothesis.length:
        hypothesis.word = hypothesis.ended if hypothesis.ended >= 0 else _finished_word(search, stream, hypothesis)
        hypothesis.length, hypothesis.node, hypothesis.word_hash, hypothesis.ended = 0, 0, 0, -1
        _follow_hot(search, hypothesis, SPACE)


@inlined
def _add_letter(search: Record, hypothesis: Record, symbol: int) -> None:
    if hypothesis.length < KEPT_LETTERS:
        bytes_of(hypothesis)[hypothesis.length] = symbol
    hypothesis.length += 1
    hypothesis.word_hash, hypothesis.ended = mixed(hypothesis.word_hash, symbol), -1
    if hypothesis.node >= 0:
        hypothesis.node = _child(search.lexicon_symbols, search.lexicon_children, hypothesis.node, symbol)
    _follow_hot(search, hypothesis, symbol)


@inlined
def _guess(search: Record, hypothesis: Record) -> float:
    guess = search.hot_bonus * doubles_at(search.hot_credits)[hypothesis.hot_node]
    if hypothesis.length == 0:
        return guess
    if hypothesis.node >= 0:
        return guess + search.word_bonus - search.scale * doubles_at(search.lexicon_losses)[hypothesis.node]
    loss = search.unknown_guess + search.unknown_loss + search.letter_loss * hypothesis.length
    penalty = search.unknown_penalty + (search.letter_penalty + search.guess_penalty) * hypothesis.length
    return guess + search.word_bonus - search.scale * loss - penalty


@inlined
def bonus_of(stream: Record, hypothesis: Record) -> float:
    word = word_at(stream.words, hypothesis.word)
    return word.score + word.correction + hypothesis.earned + hypothesis.guess


@inlined
def hash_after(search: Record, hypothesis: Record, label: int) -> int:
    """Return the hash of the text with this label. Spaces in a row count as one."""
    hashed, is_in_word = hypothesis.text_hash, hypothesis.length > 0
    for place in range(ints_at(search.bounds)[label], ints_at(search.bounds)[label + 1]):
        symbol = bytes_at(search.symbols)[place]
        if symbol != SPACE or is_in_word:
            hashed = mixed(hashed, symbol)
        is_in_word = symbol != SPACE
    return hashed


@inlined
def spell(search: Record, stream: Record, parent: Record, child: Record, label: int) -> None:
    """Add a label to `child`, which is a copy of `parent`. The parent remembers how its own word would end."""
    first = ints_at(search.bounds)[label]
    for place in range(first, ints_at(search.bounds)[label + 1]):
        symbol = bytes_at(search.symbols)[place]
        if symbol != SPACE:
            _add_letter(search, child, symbol)
        else:
            end_word(search, stream, child)
            if place == first and parent.length:
                parent.ended = child.word
    child.guess = _guess(search, child)
    child.bonus = bonus_of(stream, child)
