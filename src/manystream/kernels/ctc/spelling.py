"""What a label does to a hypothesis's text: its nodes in the tries, its finished words and their scores."""

import math

from manystream.kernels.ctc import HOT_WORD_ONLY, NO_WORD, SPACE
from manystream.kernels.ctc.records import KEPT_LETTERS, UNREAD, word_at
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.records import Record, bytes_of
from manystream.kernels.native.tries import find_symbol
from manystream.kernels.native.vector import bytes_at, doubles_at, ints_at, pointer_to
from manystream.kernels.ngram.cpu import read_word
from manystream.kernels.ngram.records import table_at

_LN_10 = math.log(10)
_HASH_MULTIPLIER = 0x5851F42D4C957F2D


@inlined
def mix_hash(hashed: int, value: int) -> int:
    """Return the hash of a sequence with one more value. Its high bits are the best mixed."""
    return ((hashed ^ (hashed >> 32)) + value + 1) * _HASH_MULTIPLIER


@inlined
def _find_child(symbols_address: int, children_address: int, node: int, symbol: int) -> int:
    """Return the child of a trie's node for this symbol, or −1."""
    children = ints_at(children_address)
    return find_symbol(ints_at(symbols_address), children[node], children[node + 1], symbol)


@inlined
def _follow_hot_words(search: Record, hypothesis: Record, symbol: int) -> None:
    """Move the hot words' automaton by one symbol, and collect the reward of the phrases that end there."""
    if search.hot_bonus != 0:
        node = hypothesis.hot_node
        child = _find_child(search.hot_symbols, search.hot_children, node, symbol)
        while child < 0 and node > 0:
            node = ints_at(search.hot_fails)[node]
            child = _find_child(search.hot_symbols, search.hot_children, node, symbol)
        hypothesis.hot_node = max(child, 0)
        hypothesis.hot_reward += search.hot_bonus * doubles_at(search.hot_rewards)[hypothesis.hot_node]


@inlined
def ngram_loss(search: Record, stream: Record, word_index: int, code: int) -> float:
    """Return the loss of `code` after a finished word, and write the context after `code` to the first free row."""
    if not search.table:
        return 0.0
    table = table_at(search.table, 0)
    contexts = ints_at(stream.contexts)
    context = pointer_to(contexts, word_index * table.reach)
    next_context = pointer_to(contexts, stream.word_count * table.reach)
    return -_LN_10 * read_word(table, context, code, next_context)


@not_inlined
def _append_word(search: Record, stream: Record, hypothesis: Record) -> int:
    """Score a hypothesis's unfinished word, add it to the stream's finished words, and return its index."""
    code = ints_at(search.lexicon_codes)[hypothesis.node] if hypothesis.node >= 0 else NO_WORD
    loss = 0.0
    penalty = 0.0
    if code >= 0 or search.unknown_id >= 0:
        loss = ngram_loss(search, stream, hypothesis.word, code if code >= 0 else search.unknown_id)
    else:  # a closed vocabulary has no score for the word, but the context must still move on
        ngram_loss(search, stream, hypothesis.word, NO_WORD)
    if code < 0:
        loss += search.unknown_loss + search.letter_loss * hypothesis.length
        if code != HOT_WORD_ONLY:
            penalty = search.unknown_penalty + search.letter_penalty * hypothesis.length
        elif search.unknown_id >= 0:  # it is not just any unknown word, so it costs only what <unk> does
            penalty = -search.lm_scale * search.unknown_loss

    previous = word_at(stream.words, hypothesis.word)
    word = word_at(stream.words, stream.word_count)
    word.loss = previous.loss + loss
    word.score = previous.score - search.lm_scale * loss + search.word_bonus - penalty
    word.correction = previous.correction
    word.history_hash = (previous.history_hash << search.history_bits) ^ hypothesis.word_hash
    word.parent = hypothesis.word
    word.length = min(hypothesis.length, KEPT_LETTERS)
    word.reading = UNREAD
    for index in range(word.length):
        bytes_of(word)[index] = bytes_of(hypothesis)[index]
    stream.word_count += 1
    return stream.word_count - 1


@inlined
def end_word(search: Record, stream: Record, hypothesis: Record) -> None:
    """Finish the hypothesis's unfinished word, if it has one."""
    if hypothesis.length:
        if hypothesis.word_if_ended >= 0:
            hypothesis.word = hypothesis.word_if_ended
        else:
            hypothesis.word = _append_word(search, stream, hypothesis)
        hypothesis.length = 0
        hypothesis.node = 0
        hypothesis.word_hash = 0
        hypothesis.word_if_ended = -1
        _follow_hot_words(search, hypothesis, SPACE)


@inlined
def _add_letter(search: Record, hypothesis: Record, symbol: int) -> None:
    if hypothesis.length < KEPT_LETTERS:
        bytes_of(hypothesis)[hypothesis.length] = symbol
    hypothesis.length += 1
    hypothesis.word_hash = mix_hash(hypothesis.word_hash, symbol)
    hypothesis.word_if_ended = -1
    if hypothesis.node >= 0:
        hypothesis.node = _find_child(search.lexicon_symbols, search.lexicon_children, hypothesis.node, symbol)
    _follow_hot_words(search, hypothesis, symbol)


@inlined
def _guess(search: Record, hypothesis: Record) -> float:
    """Return a provisional score for the hypothesis's unfinished hot phrase and its unfinished word."""
    credit = search.hot_bonus * doubles_at(search.hot_credits)[hypothesis.hot_node]
    if hypothesis.length == 0:
        return credit
    if hypothesis.node >= 0:
        return credit + search.word_bonus - search.lm_scale * doubles_at(search.lexicon_losses)[hypothesis.node]
    loss = search.unknown_guess + search.unknown_loss + search.letter_loss * hypothesis.length
    penalty = search.unknown_penalty + (search.letter_penalty + search.guess_penalty) * hypothesis.length
    return credit + search.word_bonus - search.lm_scale * loss - penalty


@inlined
def bonus_of(stream: Record, hypothesis: Record) -> float:
    """Return all that the models and the hot words add to a hypothesis's acoustic score."""
    word = word_at(stream.words, hypothesis.word)
    return word.score + word.correction + hypothesis.hot_reward + hypothesis.guess


@inlined
def hash_after(search: Record, hypothesis: Record, label: int) -> int:
    """Return the hash of the hypothesis's text with this label added. Several spaces in a row count as one."""
    bounds = ints_at(search.bounds)
    hashed = hypothesis.text_hash
    is_in_word = hypothesis.length > 0
    for index in range(bounds[label], bounds[label + 1]):
        symbol = bytes_at(search.symbols)[index]
        if symbol != SPACE or is_in_word:
            hashed = mix_hash(hashed, symbol)
        is_in_word = symbol != SPACE
    return hashed


@inlined
def spell(search: Record, stream: Record, parent: Record, child: Record, label: int) -> None:
    """Add a label's symbols to `child`, which is a copy of `parent`.

    If the label ends the parent's unfinished word, the parent keeps the result, so that the word is scored only once.
    """
    bounds = ints_at(search.bounds)
    first = bounds[label]
    for index in range(first, bounds[label + 1]):
        symbol = bytes_at(search.symbols)[index]
        if symbol != SPACE:
            _add_letter(search, child, symbol)
        else:
            end_word(search, stream, child)
            if index == first and parent.length:
                parent.word_if_ended = child.word
    child.guess = _guess(search, child)
    child.bonus = bonus_of(stream, child)
