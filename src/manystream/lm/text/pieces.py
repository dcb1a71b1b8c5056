"""Tokenizers that cut words into pieces.

Each kind keeps the bytes of the file that it came from, and reads them as data: no code is run.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar

from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.scripts import UNSPACED
from manystream.lm.text.styles import Case, in_case
from manystream.runtime.errors import DataError

NO_PIECE = "<no-piece>"  # stands for text that a tokenizer cannot spell; it is in no vocabulary
WORD_START = "▁"
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#\d+")
# Matches a piece that is empty, or holds a character that no word has and no vocabulary file could store.
_UNUSABLE = re.compile(r"[\s\0\ufeff]|\A\Z")
_ZIPF_OFFSET = 100  # the probability of a listed token is taken to be 1 / (this + its rank)
_TRAINING_BATCH_WORDS = 1000


class Pieces(ABC):
    """A tokenizer of word pieces. `ids` maps each piece to its id in the tokenizer's file."""

    kind: ClassVar[str]  # the format's name in a model file
    id_count: int  # one more than the highest id in the file, with those of its control tokens

    def __init__(self, data: bytes) -> None:
        """Parse a tokenizer's file. Raises ValueError if `data` is not a tokenizer of this kind."""
        self.data = data
        self.ids = {
            piece: piece_id
            for piece, piece_id in self._parse().items()
            if piece not in SPELLINGS and not _UNUSABLE.search(piece)
        }
        self._piece_by_id = {piece_id: piece for piece, piece_id in self.ids.items()}
        if len(self.ids) < 2:
            raise ValueError("it lists no tokens")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pieces) and (self.kind, self.data) == (other.kind, other.data)

    def __hash__(self) -> int:
        return hash(self.data)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.data,)

    @abstractmethod
    def _parse(self) -> dict[str, int]:
        """Read `data`, set `id_count`, and return the id of each piece that spells text."""

    @abstractmethod
    def _encode(self, words: list[str]) -> list[list[int]]:
        """Return the ids of each word's pieces."""

    @abstractmethod
    def _decode(self, ids: list[int]) -> str:
        """Return the text that these ids spell."""

    @cached_property
    def case(self) -> Case | None:
        """The only case that the pieces can spell, if there is one."""
        letters = "".join(piece for piece in self.ids if not _TAG.fullmatch(piece))
        if letters.islower():
            return "lower"
        if letters.isupper():
            return "upper"
        return None

    def cut(self, words: Sequence[str]) -> list[list[str]]:
        """Return each word's pieces, as they would be in the middle of a sentence."""
        encoded = self._encode([in_case(word, self.case) for word in words])
        return [[self._piece_by_id.get(piece_id, NO_PIECE) for piece_id in ids] for ids in encoded]

    def join(self, pieces: Sequence[str]) -> str:
        """Return the text that these pieces spell. Tokens that are no pieces, such as `<unk>`, are left out."""
        ids = [self.ids[piece] for piece in pieces if piece in self.ids]
        return " ".join(self._decode(ids).split())


@contextmanager
def _translate_library_errors() -> Iterator[None]:
    """Turn the errors of `tokenizers` into DataErrors.

    It raises plain Exceptions, and where its Rust code panics, a BaseException that has no public name.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        raise DataError(f"the tokenizer fails ({error!s:.80}); give a whole tokenizer.json") from None


class JsonPieces(Pieces):
    """A `tokenizer.json` of the `tokenizers` library. Learnt pieces are of this kind."""

    kind = "tokenizer.json"

    def _parse(self) -> dict[str, int]:
        from tokenizers import Tokenizer

        with _translate_library_errors():
            tokenizer = Tokenizer.from_str(self.data.decode("utf-8-sig"))
            tokenizer.no_truncation()
            tokenizer.no_padding()
            tokenizer.encode_special_tokens = True  # text that spells a control token stays text
            one_word = tokenizer.encode("a", add_special_tokens=False).ids
            two_words = tokenizer.encode("a a", add_special_tokens=False).ids
        self._tokenizer = tokenizer
        # GPT-2's and Whisper's pieces begin with the space before a word.
        self._needs_space = two_words != one_word + one_word
        controls = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}
        controls.add(getattr(tokenizer.model, "unk_token", ""))
        self.id_count = 1 + max(tokenizer.get_vocab().values(), default=0)
        ids = tokenizer.get_vocab(with_added_tokens=False)
        return {piece: ids[piece] for piece in sorted(ids, key=ids.__getitem__) if piece not in controls}

    def _encode(self, words: list[str]) -> list[list[int]]:
        if self._needs_space:
            words = [word if UNSPACED.match(word) else f" {word}" for word in words]
        with _translate_library_errors():
            return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(words, add_special_tokens=False)]

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids)


class SentencePieces(Pieces):
    """A model file of the SentencePiece library."""

    kind = "sentencepiece"

    def _parse(self) -> dict[str, int]:
        from sentencepiece import SentencePieceProcessor

        try:
            processor = SentencePieceProcessor(model_proto=self.data)
        except RuntimeError:
            raise ValueError("it is not a whole SentencePiece model") from None
        self._processor = processor
        self.id_count = processor.get_piece_size()
        return {
            processor.id_to_piece(piece_id): piece_id
            for piece_id in range(processor.get_piece_size())
            if not (processor.is_control(piece_id) or processor.is_unknown(piece_id))
        }

    def _encode(self, words: list[str]) -> list[list[int]]:
        return self._processor.encode(words, num_threads=1)

    def _decode(self, ids: list[int]) -> str:
        return self._processor.decode(ids)


class ListedPieces(Pieces):
    """A JSON object from each token to its id, made from a `tokens.txt` or a `vocab.json`.

    A list has no merges or scores. Its tokens come in order of frequency, so Zipf's law gives each a probability, and
    a word is cut into its likeliest sequence of tokens.
    """

    kind = "list"

    def _parse(self) -> dict[str, int]:
        from tokenizers import models

        ids = json.loads(self.data)
        if not isinstance(ids, dict) or not all(isinstance(token_id, int) for token_id in ids.values()):
            raise ValueError("it does not give each token a whole number")
        self.id_count = 1 + max(ids.values(), default=0)
        tokens = [token for token in ids if token == "<space>" or not _TAG.fullmatch(token)]
        tokens.sort(key=ids.__getitem__)
        spellings = _marked_spellings(tokens)
        self._marks_words = any(WORD_START in spelling for spelling in spellings)
        self._spellings = {ids[token]: spelling for token, spelling in zip(tokens, spellings, strict=True)}

        # The unigram model numbers the tokens by their rank, after NO_PIECE.
        scores = [(spelling, -math.log(_ZIPF_OFFSET + rank)) for rank, spelling in enumerate(self._spellings.values())]
        self._model = models.Unigram([(NO_PIECE, 0.0), *scores], unk_id=0)
        self._listed_ids = [-1, *self._spellings]
        return {token: ids[token] for token in tokens}

    def _encode(self, words: list[str]) -> list[list[int]]:
        if self._marks_words:
            words = [word if UNSPACED.match(word) else WORD_START + word for word in words]
        return [[self._listed_ids[token.id] for token in self._model.tokenize(word)] for word in words]

    def _decode(self, ids: list[int]) -> str:
        return "".join(map(self._spellings.__getitem__, ids)).replace(WORD_START, " ")


def _marked_wordpiece(token: str) -> str:
    """Respell a token of WordPiece, which marks the pieces that continue a word instead of those that start one."""
    if token.startswith("##"):
        return token[2:]
    return token if UNSPACED.match(token) else WORD_START + token


def _marked_spellings(tokens: list[str]) -> list[str]:
    """Return the tokens with WORD_START for the space, however the list writes it."""
    if any(token.endswith("@@") for token in tokens):
        raise ValueError("its pieces end in @@, and the list alone does not say how to cut words")
    if any(token.startswith("##") and token.strip("#") for token in tokens):
        return list(map(_marked_wordpiece, tokens))
    if any(WORD_START in token for token in tokens):
        return tokens
    if sum(token.startswith("Ġ") for token in tokens) > 1:
        raise ValueError("its pieces are bytes, and the list alone does not say how to cut words")
    return [WORD_START if token in ("|", "<space>") else token for token in tokens]


KINDS: dict[str, type[Pieces]] = {kind.kind: kind for kind in (JsonPieces, SentencePieces, ListedPieces)}


def learn_pieces(words: Sequence[str], size: int, min_count: int) -> Pieces:
    """Learn at most `size` pieces by byte-pair encoding. 256 of them are bytes, which spell any other character."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    byte_pieces = [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(WORD_START, " "), decoders.ByteFallback(), decoders.Fuse()])
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=min_count,
        special_tokens=byte_pieces,
        initial_alphabet=[WORD_START],
        show_progress=False,
    )
    spaced = [f" {word}" for word in words if not UNSPACED.match(word)]
    batch_starts = range(0, len(spaced), _TRAINING_BATCH_WORDS)
    batches = ["".join(spaced[start : start + _TRAINING_BATCH_WORDS]) for start in batch_starts]
    tokenizer.train_from_iterator([*batches, *filter(UNSPACED.match, words)], trainer)
    learnt = json.loads(tokenizer.to_str())
    learnt["added_tokens"] = []  # the bytes are ordinary pieces; the trainer can only add them as special ones
    return JsonPieces(json.dumps(learnt, ensure_ascii=False).encode())
