"""The token ids that an exported graph takes. A recogniser passes its own, so the graph must translate them."""

from typing import NamedTuple

import numpy as np

from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.piece_files import load_pieces
from manystream.lm.text.pieces import Pieces
from manystream.lm.text.reading import END
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath

_MIN_KNOWN_SHARE = 0.5  # of the model's training text, that a recogniser's tokens must cover
_MOST_IDS = 5_000_000


class Numbering(NamedTuple):
    """The tokens of a graph, by their ids there."""

    names: dict[int, str]  # an id that is missing here counts as an unknown token
    codes: np.ndarray  # the model's code for each id
    mark_id: int  # of the token that starts and ends a sentence


def _own_numbering(model: StoredModel) -> Numbering:
    words = model.vocabulary.words
    return Numbering(dict(enumerate(words)), np.arange(len(words)), END_ID)


def _recognisers_numbering(model: StoredModel, pieces: Pieces, source: str) -> Numbering:
    """Number the tokens as a recogniser does. The sentence mark gets the next id, which no token of its can have."""
    ids = pieces.ids
    mark_id = pieces.id_count
    if min(ids.values()) < 0 or mark_id > _MOST_IDS:
        raise InputError(f"{source}: its ids are not all from 0 to {_MOST_IDS - 1:,}; give the recogniser's tokens.txt")
    vocabulary = model.vocabulary
    spellings = [token if vocabulary.code(token) >= 0 else model.tokenizer.recased(token) for token in ids]
    codes = np.full(mark_id + 1, UNSEEN_CODE)
    codes[list(ids.values())] = vocabulary.codes(spellings)
    codes[codes < 0] = UNSEEN_CODE
    codes[mark_id] = END_ID

    counts = vocabulary.counts + 1e-9
    counts[END_ID] = 0
    if not vocabulary.closed:
        counts[vocabulary.unknown_id] = 0
    known_share = counts[np.unique(codes[codes >= 0])].sum() / counts.sum()
    if known_share < _MIN_KNOWN_SHARE:
        raise InputError(
            f"{source}: its tokens make up only {known_share:.0%} of the model's training text; "
            f"train the model with --tokenizer {source}"
        )
    return Numbering({token_id: token for token, token_id in ids.items()} | {mark_id: END}, codes, mark_id)


def numbering_of(model: StoredModel, tokens: FilePath | None) -> Numbering:
    """Return the ids of a recogniser's `tokens`, or else those of the model's word pieces, or else the model's own."""
    if tokens is not None:
        return _recognisers_numbering(model, load_pieces(tokens), str(tokens))
    if model.tokenizer.pieces:
        return _recognisers_numbering(model, model.tokenizer.pieces, "the model's tokenizer")
    return _own_numbering(model)
