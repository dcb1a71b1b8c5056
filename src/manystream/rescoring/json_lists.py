"""Take the hypotheses or the reference from what JSON says of an utterance."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from manystream.rescoring.fields import RECOGNISED_KEYS, REFERENCE_KEYS, SCORE_KEYS, TEXT_KEYS, score_name
from manystream.rescoring.json_records import FORMS, LIST_KEYS, Record, field, file_records, records, whole_transcript
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.runtime.errors import InputError
from manystream.runtime.files import LONGEST_LINE

_RANKED_KEY = re.compile(r"hyp_(\d{1,9})")
_ESPNET_MARK = re.compile("<(eos|sos/eos|blank)>")
_WORD_BOUNDARY = re.compile("▁|<space>")
_LONG_TOKEN = re.compile(r"(?<!\S)[^\s<]\S")


class _Keys(NamedTuple):
    """Where a hypothesis keeps its parts. All the hypotheses of a file tend to have the same keys."""

    text: Any
    score: Any
    graph: Any
    has_others: bool


@lru_cache(256)
def _keys_of(keys: tuple[Any, ...]) -> _Keys:
    named = dict(zip(keys, keys, strict=True))
    parts = [field(named, names) for names in (TEXT_KEYS, SCORE_KEYS, ("graph",))]
    return _Keys(parts[0], parts[1], parts[2], has_others=bool(set(keys) - set(parts)))


def _espnet_words(text: str, tokens: Any) -> str:
    """ESPnet 1 joins its tokens with nothing between them, and keeps their marks."""
    if isinstance(tokens, str) and _LONG_TOKEN.search(tokens) and not _WORD_BOUNDARY.search(tokens):
        text = tokens  # its units are whole words or phones
    return " ".join(_WORD_BOUNDARY.sub(" ", _ESPNET_MARK.sub("", text)).split())


def _other_score(entry: Mapping[Any, Any], place: str, collector: Collector) -> Any:
    """Return a score that has a less usual name, and tell the collector that name."""
    single = {str(key).lower(): value for key, value in entry.items() if isinstance(value, int | float | str)}
    if (name := score_name(single, place)) is None:
        return None
    collector.score_name = name
    return single[name]


def _as_text(text: Any, entry: Any, place: str) -> str:
    if isinstance(text, list) and all(isinstance(word, str) and len(word.split()) < 2 for word in text):
        text = " ".join(text)
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{place}: {entry!r:.60} is not a hypothesis; {FORMS}")
    if len(text) > LONGEST_LINE:
        raise InputError(
            f"{place}: a text is longer than the limit of {LONGEST_LINE:,} characters; cut it into utterances"
        )
    return text


def _hypothesis(entry: Any, place: str, collector: Collector) -> Hypothesis:
    if isinstance(entry, dict | Mapping):
        keys = _keys_of(tuple(entry))
        text, score, graph = entry.get(keys.text), entry.get(keys.score), entry.get(keys.graph)
        if keys.score is None and keys.has_others:
            score = _other_score(entry, place, collector)
        if keys.text is None:
            text = whole_transcript(entry)
        elif keys.text == "rec_text" and isinstance(text, str):
            text = _espnet_words(text, entry.get("rec_token"))
    else:
        parts = entry if isinstance(entry, list | tuple) and 0 < len(entry) <= 3 else [entry]
        text, score, graph = (*parts, None, None)[:3]
    return Hypothesis(
        _as_text(text, entry, place),
        None if score is None else as_score(score, place),
        None if graph is None else as_score(graph, place),
    )


def _nemo_prediction(entry: Mapping[Any, Any], place: str) -> Any:
    """NeMo adds the model's name to `pred_text` when it appends to a manifest."""
    names = [key for key in entry if str(key).startswith("pred_text")]
    if len(names) > 1:
        raise InputError(f"{place}: has both {names[0]:.40} and {names[1]:.40}; keep the one to score")
    if not names and field(entry, RECOGNISED_KEYS) is None:
        raise InputError(f"{place}: this manifest has no pred_text; give the one that NeMo wrote when it transcribed")
    return entry[names[0]] if names else entry


def _listed(entry: Any, place: str) -> list[Any]:
    """Return an utterance's hypotheses as they are written."""
    if not isinstance(entry, Mapping):
        return list(entry) if isinstance(entry, list | tuple) else [entry]
    listed = field(entry, LIST_KEYS)
    if not isinstance(listed, list | tuple):
        ranked = {int(match[1]): entry[key] for key in entry if (match := _RANKED_KEY.fullmatch(str(key)))}
        return [ranked[rank] for rank in sorted(ranked)] or [entry]
    scores = field(entry, ("scores", *SCORE_KEYS))
    if not isinstance(scores, list | tuple) or not all(isinstance(text, str) for text in listed):
        return list(listed)
    if len(scores) != len(listed):
        raise InputError(f"{place}: has {len(listed)} hypotheses and {len(scores)} scores; give one each")
    return list(zip(listed, scores, strict=True))


def _is_nemo(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "audio_filepath" in entry


def _hypotheses(record: Record, collector: Collector) -> list[Hypothesis]:
    entry, place = record.entry, record.place
    if _is_nemo(entry) and field(entry, LIST_KEYS) is None:
        entry = [_nemo_prediction(entry, place)]
    listed = _listed(entry, place)
    if record.kind == "espnet" and any(isinstance(item, Mapping) and "rec_text" not in item for item in listed):
        raise InputError(f"{place}: has no rec_text; give the data.json that ESPnet wrote when it decoded")
    return [_hypothesis(item, place, collector) for item in listed]


def _add_pieces(collector: Collector, pieces: list[Record], join: bool) -> None:
    """Vosk gives a result at each pause, and an empty one for silence."""
    key, place = pieces[0].key, pieces[0].place
    lists = [_hypotheses(piece, collector) for piece in pieces]
    spoken = [hypotheses for hypotheses in lists if any(item.text.strip() for item in hypotheses)] or lists[:1]
    if join:
        collector.add(key, [Hypothesis(" ".join(own[0].text for own in spoken if own))], place)
    elif len(spoken) == 1:
        collector.add(key, spoken[0], place)
    else:
        for number, hypotheses in enumerate(spoken, 1):
            collector.add(f"{key}-{number:04}", hypotheses, place)


def add_records(collector: Collector, found: Iterable[Record], join_pieces: bool = False) -> None:
    """Add one file's utterances. With `join_pieces`, a recording in pieces gives one text, of their first choices."""
    pieces = []
    for record in found:
        if record.kind == "piece":
            pieces.append(record)
        else:
            is_row = record.kind == "row" or (record.kind == "manifest" and not _is_nemo(record.entry))
            collector.add(record.key, _hypotheses(record, collector), record.place, may_continue=is_row)
    if pieces:
        _add_pieces(collector, pieces, join_pieces)


def reference_of(record: Record) -> str:
    """Return the reference that an utterance carries. A recogniser's one plain transcript may also serve as one."""
    entry, place = record.entry, record.place
    listed = _listed(entry, place)
    holders = [holder for holder in (entry, *listed[:1]) if isinstance(holder, Mapping)]
    for holder in holders:
        is_beside_hypothesis = _is_nemo(holder) or field(holder, RECOGNISED_KEYS + LIST_KEYS) is not None
        names = (*REFERENCE_KEYS, "text") if is_beside_hypothesis or record.kind == "espnet" else REFERENCE_KEYS
        if (text := field(holder, names)) is not None:
            return _as_text(text, holder, place)
    is_recognised = _is_nemo(entry) or any(field(holder, RECOGNISED_KEYS) is not None for holder in holders)
    if len(listed) != 1 or is_recognised:
        raise InputError(f"{place}: holds hypotheses, and no reference; give the file of references")
    return _hypothesis(listed[0], place, Collector()).text


def lists_from_json(text: str, name: str) -> NBest:
    collector = Collector()
    add_records(collector, file_records(text, name))
    return collector.finish(name)


def lists_from_data(data: Any) -> NBest:
    collector = Collector()
    add_records(collector, records([(data, "the lists")], None))
    return collector.finish("the lists")
