"""Local updates with merging: copies of a model take steps alone, and now and then combine what they have learnt.

The recurrent layers move by the mean of the copies' changes, with block momentum. A row of a table (the embedding, or
an output layer) moves by the sum of the changes, times min(1, √2 · Σ‖change‖² / ‖sum‖²). So unrelated changes add up,
and however many agree, they count only √2 times, which is stable.

Only rows that moved enough are sent. The others keep their change until it has grown.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist

from manystream.cluster.group import Group
from manystream.kernels import Array

# A row is sent once its Adagrad sum has grown by this share; it has then moved by its rate times the root of this.
MIN_SUM_GROWTH = 1e-2
_TINY = 1e-30  # keeps a divisor above 0


class _RowChanges(NamedTuple):
    """The part of a message that is about some rows of one table."""

    changes: list[torch.Tensor]  # (rows, width) for each of the table's arrays
    squared_norms: list[torch.Tensor]  # (rows, 1), of the changes to the matrix and to each bias


class _Message(NamedTuple):
    """Views of the flat tensor that the copies sum in a merge."""

    layers: torch.Tensor  # the change to all the recurrent layers
    tables: list[_RowChanges]


class _Table:
    """A matrix, and the biases and Adagrad sums of its rows, each viewed as (rows, width)."""

    def __init__(self, matrix: Array, biases: list[Array], sums: list[Array]) -> None:
        self.row_count = len(matrix)
        self.arrays = [torch.as_tensor(array).view(self.row_count, -1) for array in (matrix, *biases, *sums)]
        self.merged = [array.clone() for array in self.arrays]  # each array as of the last merge
        self._weight_count = 1 + len(biases)  # the arrays before the Adagrad sums
        self.widths = [array.shape[1] for array in self.arrays] + [1] * self._weight_count
        self.numbers_per_row = sum(self.widths)  # in a message

    def moved(self, min_growth: float) -> torch.Tensor:
        """Return for each row whether one of its Adagrad sums has grown by over this share since the last merge."""
        sums = zip(self.arrays[self._weight_count :], self.merged[self._weight_count :], strict=True)
        return torch.stack([current[:, 0] > merged[:, 0] * (1 + min_growth) for current, merged in sums]).any(dim=0)

    def view(self, numbers: torch.Tensor, row_count: int) -> _RowChanges:
        """Lay out this table's stretch of a message, which is about so many rows."""
        stretches = numbers.split([row_count * width for width in self.widths])
        views = [stretch.view(row_count, width) for stretch, width in zip(stretches, self.widths, strict=True)]
        return _RowChanges(views[: len(self.arrays)], views[len(self.arrays) :])

    def write_changes(self, rows: torch.Tensor, out: _RowChanges) -> None:
        """Fill `out` with how these rows have changed since the last merge."""
        for current, merged, change in zip(self.arrays, self.merged, out.changes, strict=True):
            torch.index_select(current, 0, rows, out=change).sub_(merged.index_select(0, rows))
        for change, squared_norm in zip(out.changes, out.squared_norms, strict=False):
            torch.linalg.vector_norm(change, dim=1, keepdim=True, out=squared_norm).square_()

    def merge(self, rows: torch.Tensor, sent: _RowChanges, summed: _RowChanges) -> None:
        """Replace the changes that this copy sent by the merged ones. What it has learnt since sending is kept."""
        for total, sum_of_squared_norms in zip(summed.changes, summed.squared_norms, strict=False):
            squared_norm_of_sum = torch.linalg.vector_norm(total, dim=1, keepdim=True).square_().clamp_(min=_TINY)
            total.mul_((math.sqrt(2) * sum_of_squared_norms / squared_norm_of_sum).clamp_(max=1))
        for current, merged, change, total in zip(self.arrays, self.merged, sent.changes, summed.changes, strict=True):
            merged.index_add_(0, rows, total)
            current.index_add_(0, rows, change.sub_(total), alpha=-1)


class Merger:
    """Merges one copy of a model with the others, in place.

    `layers` holds the weights of all recurrent layers, end to end. `arrays` has the tables by name, and `sums` their
    Adagrad sums, one for each row.
    """

    def __init__(
        self, copies: Group, layers: Array, arrays: dict[str, Array], sums: dict[str, Array], momentum: float
    ) -> None:
        self._copies = copies
        self._momentum = momentum
        self._layers = torch.as_tensor(layers)
        self._merged_layers = self._layers.clone()
        self._velocity = torch.zeros_like(self._layers)
        self._tables: list[_Table] = []
        self._merged_by_name: dict[str, torch.Tensor] = {}
        # By the first word of an array's name, the matrix with which it shares its rows.
        matrix_of = {
            "embedding": "embedding",
            "output": "output.weights" if "output.weights" in arrays else "embedding",  # tied weights
            "classes": "classes.weights",
        }
        for matrix in dict.fromkeys(matrix_of.values()):
            if matrix in arrays:
                sum_names = [name for name in sums if matrix_of[name.partition(".")[0]] == matrix]
                self._add_table(matrix, arrays, {name: sums[name] for name in sum_names})

    def _add_table(self, matrix: str, arrays: dict[str, Array], sums: dict[str, Array]) -> None:
        biases = [name for name in sums if name.endswith("bias")]
        table = _Table(arrays[matrix], [arrays[name] for name in biases], list(sums.values()))
        names = [matrix, *biases, *(f"sums/{name}" for name in sums)]
        self._tables.append(table)
        self._merged_by_name |= dict(zip(names, table.merged, strict=True))

    def shrink(self, name: str, weights_kept: float, sums_kept: float, first_sum: float) -> None:
        """Decay the state of the last merge as every copy has decayed its weights, so that it counts as no change."""
        if name in self._merged_by_name:
            self._merged_by_name[name].mul_(weights_kept)
        self._merged_by_name[f"sums/{name}"].mul_(sums_kept).add_((1 - sums_kept) * first_sum)

    def round(self, everything: bool = False) -> Iterator[None]:
        """Merge once. This yields twice while a message is on its way, so that the caller can take more steps.

        The first message settles which rows to send, and the second has the changes. With `everything`, every row that
        has changed is sent and no momentum is added.
        """
        min_growth = 0 if everything else MIN_SUM_GROWTH
        moved = torch.cat([table.moved(min_growth) for table in self._tables]).to(torch.uint8)
        wait = self._copies.start_reducing(moved, dist.ReduceOp.MAX)
        yield
        wait()
        masks = moved.split([table.row_count for table in self._tables])
        rows = [mask.nonzero()[:, 0] for mask in masks]
        sent = self._changes(rows)
        summed = sent.to(self._copies.wire, copy=True)
        wait = self._copies.start_reducing(summed)
        yield
        wait()
        self._apply(rows, self._view(sent, rows), self._view(summed.float(), rows), with_momentum=not everything)
        self._copies.traffic.rounds += 1

    def _message_sizes(self, rows: list[torch.Tensor]) -> list[int]:
        """Return how many numbers the layers, and these rows of each table, take in a message."""
        table_sizes = [len(indices) * table.numbers_per_row for table, indices in zip(self._tables, rows, strict=True)]
        return [len(self._layers), *table_sizes]

    def _view(self, numbers: torch.Tensor, rows: list[torch.Tensor]) -> _Message:
        layers, *stretches = numbers.split(self._message_sizes(rows))
        tables = zip(self._tables, stretches, rows, strict=True)
        return _Message(layers, [table.view(stretch, len(indices)) for table, stretch, indices in tables])

    def _changes(self, rows: list[torch.Tensor]) -> torch.Tensor:
        """Return a message with this copy's changes to the layers, and to these rows of each table."""
        numbers = self._layers.new_empty(sum(self._message_sizes(rows)))
        message = self._view(numbers, rows)
        torch.sub(self._layers, self._merged_layers, out=message.layers)
        for table, indices, out in zip(self._tables, rows, message.tables, strict=True):
            table.write_changes(indices, out)
        return numbers

    def _apply(self, rows: list[torch.Tensor], sent: _Message, summed: _Message, with_momentum: bool) -> None:
        for index, table in enumerate(self._tables):
            table.merge(rows[index], sent.tables[index], summed.tables[index])
        update = summed.layers
        update /= self._copies.size
        if with_momentum:
            update += self._velocity.add_(update).mul_(self._momentum)  # Nesterov's form
        self._merged_layers += update
        self._layers += update.sub_(sent.layers)
