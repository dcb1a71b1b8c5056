"""Raw text in; words, tagged words or entities out."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np

from manystream.crf.characters import has_unspaced_letter
from manystream.crf.data.block import Block
from manystream.crf.evaluation import Evaluation, compare
from manystream.crf.parameters import Parameters
from manystream.crf.text.corpora import Corpus
from manystream.crf.text.dictionary import Dictionary
from manystream.crf.text.paragraphs import Entity, Paragraph, TaggedWord, chunks_of, entity_labels, places, tokens_of
from manystream.crf.text.segmenter import Segmenter
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import as_bytes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, check_readable, read_text, whole_lines
from manystream.runtime.outputs import creating
from manystream.runtime.pipes import is_pipe, read_arriving
from manystream.runtime.threads import map_in_order

LabelSequences = Callable[[list[list[str]]], list[list[str]]]
_SAMPLED_TOKENS = 100
_SAMPLED_ATTRIBUTES = 20_000
_LONGEST_USUAL_WORD = 4  # of Chinese


def _reads_characters(parameters: Parameters) -> bool:
    """Return whether a model's templates have found only single characters in the first column."""
    for template in parameters.templates.unigrams if parameters.templates else ():
        if len(template.macros) == 1 and template.macros[0][1:] == (0, 0, 0, None):
            prefix = template.macros[0].prefix
            names = parameters.attributes.take(
                np.arange(min(len(parameters.attributes), _SAMPLED_ATTRIBUTES))
            ).strings()
            lengths = [len(name) - len(prefix + template.ending) for name in names if name.startswith(prefix)]
            return bool(lengths) and bool(np.mean(np.equal(lengths, 1)) > 0.95)
    return False


def refuse_raw_text(block: Block, parameters: Parameters) -> None:
    """Raise an error if a model with no task was given lines of Chinese or the like, and took each for one token."""
    if block.tokens is not None or block.cells.shape[1] > 1:
        return
    tokens = block.words.take(block.cells[:_SAMPLED_TOKENS, 0]).strings()
    lengths = np.array([len(token) if has_unspaced_letter(token) else 0 for token in tokens])
    are_sentences = np.mean(lengths > _LONGEST_USUAL_WORD) > 0.5
    if are_sentences or (np.mean(lengths > 1) > 0.5 and _reads_characters(parameters)):
        raise InputError(
            f"{block.locate(int(lengths.argmax()))}: looks like raw text, and the model takes one token on each line; "
            "give that, or train it with --task words, tags or entities"
        )


def _without_nul(tokens: Iterable[str]) -> list[str]:
    return [token.replace("\0", "\ufffd") for token in tokens]


class TextTagger:
    """Applies a model that has a task. `label_sequences` gives its best labels for sequences of tokens."""

    def __init__(self, parameters: Parameters, label_sequences: LabelSequences) -> None:
        self._parameters = parameters
        self._label_sequences = label_sequences
        self.task = parameters.task

    @cached_property
    def segmenter(self) -> Segmenter:
        """What cuts text into words."""
        if self.task == "entities":
            raise OptionError("this model finds entities, and knows no words; train one with --task words or tags")
        return Segmenter(self._parameters.segmenter or self._parameters)

    def tagged_words(self, texts: Sequence[str], dictionary: Dictionary | None) -> list[list[TaggedWord]]:
        """Return the words of each text with their tags. Each line of a text is a sequence of its own."""
        if self.task != "tags":
            raise OptionError(f"this model finds {self.task}, and knows no tags; train one with --task tags")
        lines_by_text = [text.split("\n") for text in texts]
        sequences = [self.segmenter.words(line, dictionary) for line in chain.from_iterable(lines_by_text)]
        tagged = []
        for words, tags in zip(sequences, self._label_sequences(list(map(_without_nul, sequences))), strict=True):
            if dictionary:
                tags = [dictionary.tag_of(word) or tag for word, tag in zip(words, tags, strict=True)]
            tagged.append(list(map(TaggedWord, words, tags)))
        remaining = iter(tagged)
        return [list(chain.from_iterable(islice(remaining, len(lines)))) for lines in lines_by_text]

    def entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        """Return the entities of each text."""
        if self.task != "entities":
            raise OptionError(f"this model finds {self.task}, and knows no entities; train one with --task entities")
        tokens_by_text = list(map(tokens_of, texts))
        sequences = [_without_nul(token[0] for token in tokens) for tokens in tokens_by_text]
        results = []
        for text, tokens, labels in zip(texts, tokens_by_text, self._label_sequences(sequences), strict=True):
            spans = [(tokens[first].start(), tokens[stop - 1].end(), label) for first, stop, label in chunks_of(labels)]
            results.append([Entity(text[start:end], label, start, end) for start, end, label in spans])
        return results

    def records(self, lines: Sequence[str], dictionary: Dictionary | None) -> Iterator[dict[str, Any]]:
        """Yield a dict for each line, with its "words" and perhaps their "tags", or with its "text" and "entities"."""
        if self.task == "words":
            yield from ({"words": self.segmenter.words(line, dictionary)} for line in lines)
        elif self.task == "tags":
            for tagged in self.tagged_words(lines, dictionary):
                yield {"words": [word for word, _ in tagged], "tags": [tag for _, tag in tagged]}
        else:
            for line, entities in zip(lines, self.entities(lines), strict=True):
                yield {"text": line, "entities": [entity._asdict() for entity in entities]}

    def _render(self, block: str, dictionary: Dictionary | None) -> str:
        """Return a line for each line of a block that ends in a line break, in the form of a corpus for this task."""
        if self.task == "words":
            return self.segmenter.cut(block, " ", dictionary)
        lines = block[:-1].split("\n")
        if self.task == "tags":
            return "".join(" ".join(map("/".join, tagged)) + "\n" for tagged in self.tagged_words(lines, dictionary))
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in self.records(lines, dictionary))

    def write(
        self, path: FilePath, output: FilePath, encoding: str, dictionary: Dictionary | None, threads: int
    ) -> None:
        """Answer each line of a file. Lines from a pipe are answered as soon as its writer pauses."""
        check_readable(path)
        is_live = is_pipe(path)
        blocks = whole_lines(read_arriving(path, encoding) if is_live else read_text(path, encoding))
        if is_live or self.task != "words":  # the labelling of tokens has threads of its own
            threads = 1
        else:
            _ = self.segmenter  # so that it is built only once
        with creating(output) as file:
            for text in map_in_order(partial(self._render, dictionary=dictionary), blocks, threads):
                file.write(as_bytes(text))
                if is_live:
                    file.flush()

    def _predict(self, gold: list[Paragraph], dictionary: Dictionary | None) -> list[Paragraph]:
        texts = [paragraph.text for paragraph in gold]
        if self.task == "entities":
            found = self.entities(texts)
            return [Paragraph("", text, entities=entities) for text, entities in zip(texts, found, strict=True)]
        return [
            Paragraph("", text, **record) for text, record in zip(texts, self.records(texts, dictionary), strict=True)
        ]

    def _character_labels(self, paragraph: Paragraph) -> list[str]:
        """Return a label for each character that is not white space."""
        if self.task == "entities":
            starts = [index for index, character in enumerate(paragraph.text) if not character.isspace()]
            return entity_labels(starts, [start + 1 for start in starts], paragraph.entities)
        lengths = [len("".join(word.split())) for word in paragraph.words]
        tags = paragraph.tags if self.task == "tags" else [""] * len(lengths)
        return list(chain.from_iterable(map(places, lengths, tags)))

    def _require_known_labels(self, corpus: Corpus) -> None:
        """Refuse a corpus that has none of the model's tags or types of entity."""
        if self.task == "entities":
            known = {label[2:] for label in self._parameters.labels} - {""}
            found = {entity.label for paragraph in corpus.paragraphs for entity in paragraph.entities}
        else:
            known = set(self._parameters.labels)
            found = set(chain.from_iterable(paragraph.tags for paragraph in corpus.paragraphs))
        if self.task != "words" and known.isdisjoint(found):
            raise InputError(
                f"{corpus.name}: the model has no label {min(found)!r}, nor any of the others; "
                f"spell them as in training, such as {min(known)!r}"
            )

    def evaluate(self, corpus: Corpus, dictionary: Dictionary | None) -> Evaluation:
        """Score what the model finds in a corpus's raw text. The tokens that are counted are its characters."""
        self._require_known_labels(corpus)
        gold = list(map(self._character_labels, corpus.paragraphs))
        predicted = list(map(self._character_labels, self._predict(corpus.paragraphs, dictionary)))
        labels = sorted(
            {*chain.from_iterable(gold), *chain.from_iterable(predicted), "B"}
        )  # B says that they are chunks
        numbers = {label: number for number, label in enumerate(labels)}
        gold_path, path = (np.array([numbers[label] for row in rows for label in row]) for rows in (gold, predicted))
        return compare(labels, gold_path, path, starts_of(list(map(len, gold))))
