"""Read a corpus as it was published, for one task."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

from manystream.crf.data.detection import is_tagged_text
from manystream.crf.data.files import FileSource
from manystream.crf.data.memory import MemorySource
from manystream.crf.data.source import Data, Source, open_source, read_labelled
from manystream.crf.text import spans, tagged_lines
from manystream.crf.text.paragraphs import Entity, Paragraph, spaced_where_needed
from manystream.crf.text.tagged_lines import Chunker, Tagged
from manystream.kernels.strings.lexicon import Lexicon
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.wording import counted

_Located = Iterable[tuple[str, Any]]  # lines or records, each after its location
_TASKS_OF_FORMAT = {"segmented": ("words",), "jsonl": ("entities",)}  # the default comes first
_ALL_TASKS = ("tags", "words", "entities")
_CONTENTS = {"words": "words", "tags": "tagged words", "entities": "entities"}


class Corpus(NamedTuple):
    """Paragraphs, none of them empty, with what one task needs."""

    name: str
    format: str
    task: str
    paragraphs: list[Paragraph]


def _choose_task(name: str, format: str, task: str | None) -> str:
    possible = _TASKS_OF_FORMAT.get(format, _ALL_TASKS)
    if task is not None and task not in possible:
        raise InputError(
            f"{name}: was read as {format}, which has no {_CONTENTS[task]}; give a corpus with them, "
            f"or use it for --task {possible[0]}"
        )
    return task or possible[0]


def _from_words(location: str, words: Sequence[str], tags: Sequence[str] = ()) -> Paragraph:
    return Paragraph(location, "".join(spaced_where_needed(words)), words, tags)


def _with_entities(location: str, tagged: Tagged, chunker: Chunker) -> Paragraph:
    # Where each token is a character, spaces would cut up the numbers and the Latin words.
    is_by_character = max(map(len, tagged.words)) == 1
    pieces = tagged.words if is_by_character else spaced_where_needed(tagged.words)
    text = "".join(pieces)
    ends = list(accumulate(map(len, pieces)))
    entities = []
    for first, stop, label in chunker(tagged):
        start = ends[first] - len(tagged.words[first])
        entities.append(Entity(text[start : ends[stop - 1]], label, start, ends[stop - 1]))
    return Paragraph(location, text, entities=entities)


def _from_tagged(name: str, located: list[tuple[str, Tagged]], task: str) -> list[Paragraph]:
    """Return paragraphs from tokens and their tags. Characters with tags such as B and E-n are joined into words."""
    located = [(location, tagged) for location, tagged in located if tagged.words]
    tag_set = set(chain.from_iterable(tagged.tags for _, tagged in located))
    chunker = Chunker(tag_set)
    if task == "entities":
        return [_with_entities(location, tagged, chunker) for location, tagged in located]
    is_by_character = all(len(word) == 1 for _, tagged in located for word in tagged.words)
    if not (chunker.scheme and is_by_character):
        return [_from_words(location, tagged.words, tagged.tags) for location, tagged in located]
    if "O" in tag_set or (task == "tags" and "" in chunker.scheme.names):
        raise InputError(f"{name}: its labels do not mark {_CONTENTS[task]}; choose another --task")
    paragraphs = []
    for location, tagged in located:
        chunks = chunker(tagged)
        words = ["".join(tagged.words[first:stop]) for first, stop, _ in chunks]
        paragraphs.append(_from_words(location, words, [tag for _, _, tag in chunks]))
    return paragraphs


def _from_records(records: _Located) -> list[Paragraph]:
    paragraphs = []
    overlaps: list[str] = []
    for location, record in records:
        paragraph, left_out = spans.paragraph_of(record, location)
        overlaps += [location] * left_out
        paragraphs.append(paragraph)
    if overlaps:
        amount = counted(len(overlaps), "entity", "entities")
        warnings.warn(
            f"{overlaps[0]}: entities overlap, so the inner or later one is left out; {amount} in all", stacklevel=2
        )
    return paragraphs


def _parse_json(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is too deep or has too long a number")
        raise InputError(f"{name}, line {line}: not valid JSON ({cause}); give one object on each line") from None


def _json_records(name: str, lines: list[tuple[int, str]]) -> Iterator[tuple[str, Any]]:
    """Yield the records of JSON Lines, or of one JSON array."""
    if lines and lines[0][1].lstrip().startswith("["):
        records = _parse_json("\n".join(line for _, line in lines), name, lines[0][0])
        yield from ((f"{name}, record {number}", record) for number, record in enumerate(records, 1))
    else:
        yield from (
            (f"{name}, line {number}", _parse_json(line, name, number)) for number, line in lines if line.strip()
        )


def _from_lines(name: str, lines: _Located, format: str, task: str) -> list[Paragraph]:
    if format == "segmented":
        return [_from_words(location, line.split()) for location, line in lines]
    return _from_tagged(name, [(location, tagged_lines.parse(line, location)) for location, line in lines], task)


def _from_columns(source: Source, task: str) -> list[Paragraph]:
    """Read sequences whose first column holds the tokens."""
    if source.has_attributes:
        raise OptionError(f"--task needs text, and {source.name} holds attributes; leave it out")
    block = read_labelled(source, Lexicon(), add=False, known_labels=())
    if block.warning:
        warnings.warn(block.warning, stacklevel=2)
    strings = block.words.strings()
    words = [strings[word] for word in block.cells[:, 0].tolist()]
    tags = [strings[tag] for tag in block.labels.tolist()]
    blank = next((index for index, word in enumerate(words) if not word.strip()), None)
    if blank is not None:
        raise InputError(f"{block.locate(blank)}: the token is blank; remove it")
    bounds = pairwise(block.starts.tolist())
    located = [(block.locate(first), Tagged(words[first:stop], tags[first:stop])) for first, stop in bounds]
    return _from_tagged(source.name, located, task)


def _checked(corpus: Corpus) -> Corpus:
    paragraphs = [paragraph for paragraph in corpus.paragraphs if paragraph.text.strip()]
    if not paragraphs:
        raise InputError(f"{corpus.name}: holds no text; give one paragraph on each line")
    if corpus.task == "entities" and not any(paragraph.entities for paragraph in paragraphs):
        raise InputError(
            f"{corpus.name}: marks no entities; give spans in JSON Lines, or tags such as nr, ns and nt, or B-PER and O"
        )
    return corpus._replace(paragraphs=paragraphs)


def corpus_in(source: FileSource, task: str | None) -> Corpus:
    """Read a file of any format. With no `task`, it is the one that uses most of what the file says."""
    name, format = source.name, source.format
    task = _choose_task(name, format, task)
    if not source.is_corpus:
        paragraphs = _from_columns(source, task)
    elif format == "jsonl":
        paragraphs = _from_records(_json_records(name, list(source.numbered_lines())))
    else:
        lines = ((f"{name}, line {number}", line) for number, line in source.numbered_lines())
        paragraphs = _from_lines(name, lines, format, task)
    return _checked(Corpus(name, format, task, paragraphs))


def _corpus_in_memory(data: list[Any], labels: Iterable[Sequence[str]] | None, task: str) -> Corpus:
    """Read tokens and their `labels`, or else a corpus's lines, JSON records or lists of words."""
    name = "data"
    located = [(f"{name}[{index}]", item) for index, item in enumerate(data)]
    if labels is not None:
        format = "columns"
        paragraphs = _from_columns(MemorySource(data, labels, attributes=False), task)
    elif all(isinstance(item, Mapping) for item in data):
        format = "jsonl"
        paragraphs = _from_records(located)
    else:
        lines = [(location, _as_line(item, location)) for location, item in located]
        format = "tagged" if is_tagged_text([line for _, line in lines[:1000]]) else "segmented"
        paragraphs = _from_lines(name, lines, format, task)
    return _checked(Corpus(name, format, _choose_task(name, format, task) if data else task, paragraphs))


def _as_line(item: Any, location: str) -> str:
    words = [item] if isinstance(item, str) else item
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise DataError(f"{location}: {item!r:.60} is no paragraph; give a line of a corpus, or a list of words")
    return " ".join(words)


def read_corpus(
    data: Data, labels: Iterable[Sequence[str]] | None, task: str, format: str, encoding: str, label_column: str
) -> Corpus:
    """Read a file, or what Python gives, for a task."""
    if not isinstance(data, str | os.PathLike):
        return _corpus_in_memory(list(data), labels, task)
    source = open_source(data, labels, format, encoding, label_column, attributes=None, has_task=True)
    assert isinstance(source, FileSource)
    return corpus_in(source, task)
