"""Take the hypotheses or the reference from the JSON record of an utterance."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from manystream.rescoring.collector import Collector, Hypothesis, parse_score
from manystream.rescoring.fields import RECOGNISED_KEYS, REFERENCE_KEYS, SCORE_KEYS, TEXT_KEYS, find_score_name
from manystream.rescoring.json_records import JSON_FORMATS, LIST_KEYS, Record, find_key, get_field, whole_transcript
from manystream.runtime.errors import InputError
from manystream.runtime.files import LONGEST_LINE

_RANKED_KEY = re.compile(r"hyp_(\d{1,9})")
_ESPNET_MARK = re.compile("<(eos|sos/eos|blank)>")
_WORD_BOUNDARY = re.compile("▁|<space>")
_LONG_TOKEN = re.compile(r"(?<!\S)[^\s<]\S")


class _HypothesisKeys(NamedTuple):
    """The keys under which a hypothesis keeps its parts. A part that it lacks has None."""

    text: Any
    score: Any
    graph: Any
    has_others: bool


@lru_cache(256)  # all the hypotheses of a file tend to have the same keys
def _classify_keys(keys: tuple[Any, ...]) -> _HypothesisKeys:
    text = find_key(keys, TEXT_KEYS)
    score = find_key(keys, SCORE_KEYS)
    graph = find_key(keys, ("graph",))
    return _HypothesisKeys(text, score, graph, has_others=bool(set(keys) - {text, score, graph}))


def _espnet_words(text: str, tokens: object) -> str:
    """Return the words of ESPnet 1's `rec_text`, which joins its tokens with nothing between them and keeps marks."""
    if isinstance(tokens, str) and _LONG_TOKEN.search(tokens) and not _WORD_BOUNDARY.search(tokens):
        text = tokens  # its units are whole words or phones
    return " ".join(_WORD_BOUNDARY.sub(" ", _ESPNET_MARK.sub("", text)).split())


def _unusual_score(entry: Mapping[Any, Any], location: str, collector: Collector) -> float | str | None:
    """Return a score that has a less usual name, and tell the collector that name."""
    scalars = {str(key).lower(): value for key, value in entry.items() if isinstance(value, int | float | str)}
    score_name = find_score_name(scalars, location)
    if score_name is None:
        return None
    collector.score_name = score_name
    return scalars[score_name]


def _validate_text(text: object, entry: object, location: str) -> str:
    """Return a string or a list of words as one string. `entry` is what an error shows."""
    if isinstance(text, list) and all(isinstance(word, str) and len(word.split()) < 2 for word in text):
        text = " ".join(text)
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{location}: {entry!r:.60} is not a hypothesis; {JSON_FORMATS}")
    if len(text) > LONGEST_LINE:
        raise InputError(
            f"{location}: a text is longer than the limit of {LONGEST_LINE:,} characters; cut it into utterances"
        )
    return text


def _parse_hypothesis(entry: object, location: str, collector: Collector) -> Hypothesis:
    """Parse a JSON object, a list `[text, score, graph]` whose last items may be missing, or a bare text."""
    if isinstance(entry, dict | Mapping):  # the test for dict is much the quicker
        keys = _classify_keys(tuple(entry))
        text = entry.get(keys.text)
        score = entry.get(keys.score)
        graph = entry.get(keys.graph)
        if keys.score is None and keys.has_others:
            score = _unusual_score(entry, location, collector)
        if keys.text is None:
            text = whole_transcript(entry)
        elif keys.text == "rec_text" and isinstance(text, str):
            text = _espnet_words(text, entry.get("rec_token"))
    elif isinstance(entry, list | tuple) and 0 < len(entry) <= 3:
        text, score, graph = (*entry, None, None)[:3]
    else:
        text = entry
        score = graph = None
    return Hypothesis(
        _validate_text(text, entry, location),
        None if score is None else parse_score(score, location),
        None if graph is None else parse_score(graph, location),
    )


def _is_nemo(entry: object) -> bool:
    return isinstance(entry, Mapping) and "audio_filepath" in entry


def _nemo_prediction(entry: Mapping[Any, Any], location: str) -> object:
    """Return the hypothesis in an entry of NeMo's, which adds the model's name to `pred_text` when it appends."""
    keys = [key for key in entry if str(key).startswith("pred_text")]
    if len(keys) > 1:
        raise InputError(f"{location}: has both {keys[0]:.40} and {keys[1]:.40}; keep the one to score")
    if keys:
        return entry[keys[0]]
    if get_field(entry, RECOGNISED_KEYS) is None:
        raise InputError(
            f"{location}: this manifest has no pred_text; give the one that NeMo wrote when it transcribed"
        )
    return entry


def _ranked_members(entry: Mapping[Any, Any]) -> list[Any]:
    """Return the values under `hyp_1`, `hyp_2` and so on, in that order."""
    by_rank = {}
    for key in entry:
        if match := _RANKED_KEY.fullmatch(str(key)):
            by_rank[int(match[1])] = entry[key]
    return [by_rank[rank] for rank in sorted(by_rank)]


def _raw_hypotheses(entry: object, location: str) -> list[Any]:
    """Return an utterance's hypotheses as they are written. Texts are paired with any parallel list of scores."""
    if not isinstance(entry, Mapping):
        return list(entry) if isinstance(entry, list | tuple) else [entry]
    hypotheses = get_field(entry, LIST_KEYS)
    if not isinstance(hypotheses, list | tuple):
        return _ranked_members(entry) or [entry]
    scores = get_field(entry, ("scores", *SCORE_KEYS))
    if not isinstance(scores, list | tuple) or not all(isinstance(text, str) for text in hypotheses):
        return list(hypotheses)
    if len(scores) != len(hypotheses):
        hypothesis_noun = "hypothesis" if len(hypotheses) == 1 else "hypotheses"
        score_noun = "score" if len(scores) == 1 else "scores"
        raise InputError(
            f"{location}: has {len(hypotheses)} {hypothesis_noun} and {len(scores)} {score_noun}; give one each"
        )
    return list(zip(hypotheses, scores, strict=True))


def _parse_hypotheses(record: Record, collector: Collector) -> list[Hypothesis]:
    _, entry, location, kind = record
    if _is_nemo(entry) and get_field(entry, LIST_KEYS) is None:
        entry = [_nemo_prediction(entry, location)]
    items = _raw_hypotheses(entry, location)
    if kind == "espnet" and any(isinstance(item, Mapping) and "rec_text" not in item for item in items):
        raise InputError(f"{location}: has no rec_text; give the data.json that ESPnet wrote when it decoded")
    return [_parse_hypothesis(item, location, collector) for item in items]


def _add_pieces(collector: Collector, pieces: list[Record], join: bool) -> None:
    """Add Vosk's results for one recording. It gives a result at each pause, and an empty one for silence."""
    key = pieces[0].key
    location = pieces[0].location
    lists = [_parse_hypotheses(piece, collector) for piece in pieces]
    spoken = [hypotheses for hypotheses in lists if any(hypothesis.text.strip() for hypothesis in hypotheses)]
    if not spoken:
        spoken = lists[:1]
    if join:
        text = " ".join(hypotheses[0].text for hypotheses in spoken if hypotheses)
        collector.add(key, [Hypothesis(text)], location)
    elif len(spoken) == 1:
        collector.add(key, spoken[0], location)
    else:
        for number, hypotheses in enumerate(spoken, 1):
            collector.add(f"{key}-{number:04}", hypotheses, location)


def add_records(collector: Collector, records: Iterable[Record], join_pieces: bool = False) -> None:
    """Add one file's utterances. With `join_pieces`, the first choices of a recording's pieces become one text."""
    pieces = []
    for record in records:
        if record.kind == "piece":
            pieces.append(record)
        else:
            is_row = record.kind == "row" or (record.kind == "manifest" and not _is_nemo(record.entry))
            collector.add(record.key, _parse_hypotheses(record, collector), record.location, may_continue=is_row)
    if pieces:
        _add_pieces(collector, pieces, join_pieces)


def reference_of(record: Record) -> str:
    """Return the reference that an utterance carries. A recogniser's one plain transcript may also serve as one."""
    _, entry, location, kind = record
    items = _raw_hypotheses(entry, location)
    # The reference may be a member of the utterance, or of its first hypothesis.
    holders = [holder for holder in (entry, *items[:1]) if isinstance(holder, Mapping)]
    for holder in holders:
        has_hypothesis = _is_nemo(holder) or get_field(holder, RECOGNISED_KEYS + LIST_KEYS) is not None
        names = (*REFERENCE_KEYS, "text") if has_hypothesis or kind == "espnet" else REFERENCE_KEYS
        text = get_field(holder, names)
        if text is not None:
            return _validate_text(text, holder, location)
    is_recognised = _is_nemo(entry) or any(get_field(holder, RECOGNISED_KEYS) is not None for holder in holders)
    if len(items) != 1 or is_recognised:
        raise InputError(f"{location}: holds hypotheses, and no reference; give the file of references")
    return _parse_hypothesis(items[0], location, Collector()).text
