"""Finds which points lie near which, in time that grows with the answer and not its square."""

from collections.abc import Iterator

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 20
CELL_BITS = 20  # for each axis; points beyond that many cells share the outermost
CELL_SHAPE = (0.25, 2.0)  # in typical reaches: a search visits few rows, and cuts each closely


class NeighbourGrid:
    """Sorts points into cells, so that those within a rectangle are a few runs of a sorted list.

    Args:
        points: `(n, 2)` x and y.
        reaches: `(n, 2)`, how far each point looks along x and y.
        groups: `(n,)` integers. A point sees only those of its own group.
    """

    def __init__(self, points: Tensor, reaches: Tensor, groups: Tensor) -> None:
        # Medians, so that one wild point cannot spoil the grid for the rest.
        origin = points.median(0).values
        cell_size = reaches.median(0).values.clamp(min=1e-6) * points.new_tensor(CELL_SHAPE)
        first_row = groups.unique(return_inverse=True)[1] << CELL_BITS

        def cells(at: Tensor) -> tuple[Tensor, Tensor]:
            steps = (at - origin) / cell_size + 2 ** (CELL_BITS - 1)
            columns, rows = steps.clamp(0, 2**CELL_BITS - 1).long().T.contiguous()
            return columns, first_row + rows

        columns, rows = cells(points)
        self.keys = (rows << CELL_BITS) + columns
        self.left, self.top = cells(points - reaches)
        self.right, self.bottom = cells(points + reaches)

    def pairs(self, seekers: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of positions in both index lists: all pairs within reach, and a few beyond."""
        keys, by_key = self.keys[targets].sort()
        used_rows = (keys >> CELL_BITS).unique_consecutive()
        for askers, rows in _within(used_rows, self.top[seekers], self.bottom[seekers]):
            row_keys, points = used_rows[rows] << CELL_BITS, seekers[askers]
            first, last = row_keys + self.left[points], row_keys + self.right[points]
            for runs, places in _within(keys, first, last):
                # On long lists, `index_select` is several times as fast as square brackets.
                yield askers.index_select(0, runs), by_key.index_select(0, places)


def _within(values: Tensor, lows: Tensor, highs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of (interval, position) for each of the sorted `values` in each closed interval."""
    starts = torch.searchsorted(values, lows)
    counts = torch.searchsorted(values, highs, right=True) - starts
    offsets = counts.cumsum(0) - counts
    batch_sizes = (offsets // PAIRS_AT_ONCE).unique_consecutive(return_counts=True)[1]
    for batch in torch.arange(len(counts), device=counts.device).split(batch_sizes.tolist()):
        intervals = torch.repeat_interleave(counts[batch]).add_(batch[:1])
        running = torch.arange(len(intervals), device=counts.device).add_(offsets[batch[:1]])
        yield intervals, running.add_((starts - offsets).index_select(0, intervals))
