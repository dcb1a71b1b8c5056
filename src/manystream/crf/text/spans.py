"""Read entities from JSON records, as doccano, Prodigy, spaCy, Label Studio, CLUENER and CMeEE write them."""

from collections.abc import Iterator, Mapping
from typing import Any

from manystream.crf.text.paragraphs import Entity, Paragraph
from manystream.runtime.errors import InputError

_TEXT_KEYS = ("text", "data", "content", "sentence")
_SPAN_KEYS = ("entities", "spans", "label", "labels", "ents", "entity_list")
_START_KEYS = ("start", "start_offset", "start_idx", "begin")
_END_KEYS = ("end", "end_offset", "end_idx")
_LABEL_KEYS = ("label", "type", "labels", "entity_type", "tag")
_QUOTE_KEYS = ("text", "entity", "word")
_EXAMPLE = 'give lines like {"text": "Go to Rome", "entities": [[6, 10, "LOC"]]}'

_Span = tuple[Any, Any, Any, Any]  # the start, the end, the label, and the text or None, not yet checked


def _first(record: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    """Return the value of the first of these keys that the record has, in any letter case, or None."""
    values = {str(key).lower(): value for key, value in record.items()}
    return next((values[key] for key in keys if values.get(key) is not None), None)


def _spans(listed: Any) -> Iterator[_Span]:
    """Yield the spans in a record's list, or in CLUENER's {label: {text: [[start, last]]}}."""
    if isinstance(listed, Mapping):
        for label, offsets_by_text in listed.items():
            for quote, offsets in offsets_by_text.items():
                yield from ((start, last, label, quote) for start, last in offsets)
        return
    for span in listed:
        if isinstance(span, Mapping):
            label = _first(span, _LABEL_KEYS)
            if isinstance(label, list):
                [label] = label
            yield _first(span, _START_KEYS), _first(span, _END_KEYS), label, _first(span, _QUOTE_KEYS)
        else:
            start, end, label = span
            yield start, end, label, None


def _entity(span: _Span, text: str, location: str) -> Entity:
    """Return a span without white space at its ends. If it quotes its text, its end may be its last character."""
    start, end, label, quote = span
    if type(start) is not int or type(end) is not int or not isinstance(label, str | int) or not str(label).strip():
        raise InputError(f"{location}: a span lacks its start, its end or its label; {_EXAMPLE}")
    if quote is not None and text[start : end + 1] == quote != text[start:end]:
        end += 1
    if not 0 <= start < end <= len(text) or not text[start:end].strip():
        raise InputError(
            f"{location}: the span from {start} to {end} is empty or outside its text of {len(text):,} characters; "
            "count characters from 0, and end a span after its last one"
        )
    found = text[start:end]
    if quote is not None and found != quote:
        raise InputError(
            f"{location}: the span from {start} to {end} holds {found[:40]!r}, not {quote!r:.42}; "
            "count characters from 0, and not bytes"
        )
    start += len(found) - len(found.lstrip())
    return Entity(found.strip(), str(label).strip(), start, start + len(found.strip()))


def paragraph_of(record: Any, location: str) -> tuple[Paragraph, int]:
    """Return a record's text and entities, and how many were left out because another overlaps them."""
    text = _first(record, _TEXT_KEYS) if isinstance(record, Mapping) else None
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{location}: has no text, or a NUL in it; {_EXAMPLE}")
    try:
        spans = list(_spans(_first(record, _SPAN_KEYS) or []))
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"{location}: its spans are not a list of start, end and label; {_EXAMPLE}") from None
    distinct = {_entity(span, text, location) for span in spans}
    entities: list[Entity] = []
    for entity in sorted(distinct, key=lambda entity: (entity.start, -entity.end, entity.label)):
        if not entities or entity.start >= entities[-1].end:
            entities.append(entity)
    return Paragraph(location, text, entities=entities), len(distinct) - len(entities)
