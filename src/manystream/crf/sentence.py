"""Tag one short sequence without the cost of setting up a batch. Transitions must not depend on the input."""

from array import array
from typing import Any

from manystream.crf.data.items import Items, items_of
from manystream.crf.features import fixed_context
from manystream.crf.parameters import Parameters
from manystream.crf.templates import Templates
from manystream.crf.transforms import function_of
from manystream.kernels import padded
from manystream.kernels.native.memory import empty
from manystream.kernels.sentence.cpu import PathFinder
from manystream.kernels.sparse.cpu import gather
from manystream.kernels.strings.lexicon import as_bytes

_COLUMNS = frozenset((tuple, list))


class _Filler:
    """All templates as one format string, filled from shifted copies of the columns."""

    def __init__(self, templates: Templates) -> None:
        macros = [macro for template in templates.unigrams for macro in template.macros]
        lines = ("%s".join([*(macro.before for macro in t.macros), t.ending]) + "\0" for t in templates.unigrams)
        self._format, self._count, self._columns = "".join(lines), len(templates.unigrams), templates.columns
        before, after = templates.margins()
        self._before, self._after = tuple(before[::-1]), tuple(after)
        views = list(dict.fromkeys((macro.column, macro.transform) for macro in macros))
        self._views = [(column, transform and function_of(transform)) for column, transform in views]
        self._uses = [(views.index((m.column, m.transform)), m.offset + len(before)) for m in macros]

    def __call__(self, tokens: Any) -> Items | None:
        """None for tokens that are unusual or wrong."""
        if not isinstance(tokens, list | tuple | str):
            return None
        kinds, length = set(map(type, tokens)), len(tokens)
        if not (kinds == {str} or (kinds <= _COLUMNS and len(set(map(len, tokens))) == 1)):
            return None
        columns = [tuple(tokens)] if kinds == {str} else list(zip(*tokens, strict=True))
        if len(columns) < self._columns or any(set(map(type, column)) != {str} for column in columns):
            return None
        whole = [self._before + column + self._after for column in columns]
        views = [tuple(map(function, whole[column])) if function else whole[column] for column, function in self._views]
        rows = zip(*[views[view][first : first + length] for view, first in self._uses], strict=True)
        text = as_bytes("".join(map(self._format.__mod__, rows)))
        starts = array("q", range(0, self._count * length + 1, self._count))
        return Items(text, starts, None) if text.count(0) == starts[-1] else None


class SentenceTagger:
    @staticmethod
    def suits(templates: Templates | None) -> bool:
        return templates is None or (
            templates.has_fixed_transitions and {macro.origin for macro in templates.macros} == {0}
        )

    def __init__(self, parameters: Parameters) -> None:
        size, templates = len(parameters.labels), parameters.templates
        transitions, weights = empty((1, size, padded(size))), parameters.weights
        gather(
            fixed_context(templates, parameters.edges),
            parameters.edge_table,
            weights[parameters.table.size :],
            transitions,
        )
        self._find = PathFinder(parameters.attributes, parameters.table, weights, transitions)
        self._items, self._label = _Filler(templates) if templates else items_of, parameters.labels.__getitem__

    def __call__(self, sequence: Any) -> list[str] | None:
        items = self._items(sequence)
        return items and list(map(self._label, self._find(*items)))  # type: ignore[return-value]
