"""Tag one short sequence without the cost of setting up a batch. Transitions must not depend on the input.

Latency matters here, so loops over tokens are left to `map`, `zip` and `join`.
"""

from array import array
from collections.abc import Callable
from typing import Any

from manystream.crf.data.items import Items, items_of
from manystream.crf.features import fixed_context
from manystream.crf.parameters import Parameters
from manystream.crf.templates import FROM_TOKEN, Template, Templates
from manystream.crf.transforms import function_of
from manystream.kernels import padded
from manystream.kernels.native.memory import empty
from manystream.kernels.sentence.cpu import PathFinder
from manystream.kernels.sparse.cpu import gather
from manystream.kernels.strings.lexicon import as_bytes

_ROW_TYPES = frozenset((tuple, list))


def _format_string(template: Template) -> str:
    """Return the template with %s for each macro and a NUL at its end. Its plain text never holds a %."""
    return "".join(f"{macro.prefix}%s" for macro in template.macros) + template.ending + "\0"


class _TemplateFiller:
    """Fills all the unigram templates as one format string, from shifted copies of the columns."""

    def __init__(self, templates: Templates) -> None:
        self._format = "".join(map(_format_string, templates.unigrams))
        self._template_count = len(templates.unigrams)
        self._columns = templates.columns
        before, after = templates.margins()
        self._before = tuple(reversed(before))
        self._after = tuple(after)
        # A view is a column with a transform applied. Each macro reads one view, from its own first position on.
        macros = [macro for template in templates.unigrams for macro in template.macros]
        views = list(dict.fromkeys((macro.column, macro.transform) for macro in macros))
        self._views = [(column, function_of(transform) if transform else None) for column, transform in views]
        self._reads = [(views.index((macro.column, macro.transform)), len(before) + macro.offset) for macro in macros]

    def __call__(self, tokens: Any) -> Items | None:
        """Return the tokens' attributes, or None if the tokens are unusual or wrong."""
        if not isinstance(tokens, list | tuple | str):
            return None
        token_types = set(map(type, tokens))
        if token_types == {str}:
            columns = [tuple(tokens)]
        elif token_types <= _ROW_TYPES and len(set(map(len, tokens))) == 1:
            columns = list(zip(*tokens, strict=True))
        else:
            return None
        if len(columns) < self._columns or any(set(map(type, column)) != {str} for column in columns):
            return None
        length = len(tokens)
        columns = [self._before + column + self._after for column in columns]
        views = [
            tuple(map(function, columns[index])) if function else columns[index] for index, function in self._views
        ]
        words_by_token = zip(*[views[view][first : first + length] for view, first in self._reads], strict=True)
        text = as_bytes("".join(map(self._format.__mod__, words_by_token)))
        starts = array("q", range(0, self._template_count * length + 1, self._template_count))
        return Items(text, starts, None) if text.count(0) == starts[-1] else None  # a word may hold a NUL


class SentenceTagger:
    """Tags one sequence in one kernel call. Threads may share it."""

    @staticmethod
    def suits(templates: Templates | None) -> bool:
        """Return whether a model with these templates can be used here."""
        if templates is None:
            return True
        return templates.has_fixed_transitions and {macro.origin for macro in templates.macros} == {FROM_TOKEN}

    def __init__(self, parameters: Parameters) -> None:
        labels = len(parameters.labels)
        templates = parameters.templates
        transitions = empty((1, labels, padded(labels)))
        context = fixed_context(templates, parameters.edges)
        gather(context, parameters.edge_table, parameters.weights[parameters.table.size :], transitions)
        self._find_path = PathFinder(parameters.attributes, parameters.table, parameters.weights, transitions)
        self._to_items: Callable[[Any], Items | None] = _TemplateFiller(templates) if templates else items_of
        self._label_of = parameters.labels.__getitem__

    def __call__(self, sequence: Any) -> list[str] | None:
        """Return the labels, or None if the sequence must go through a batch, which also explains mistakes."""
        items = self._to_items(sequence)
        if items is None:
            return None
        return list(map(self._label_of, self._find_path(*items)))
