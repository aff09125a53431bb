"""Anchors for a data set: k-means, refined by a genetic search."""

from typing import NamedTuple

import numpy as np

from yolo4sod.models.variants import Anchors

MAX_RATIO = 4.0  # a box can grow to this many times its anchor
MAX_SIZES = 10_000  # a sample of this many describes any set
K_MEANS_ROUNDS, GENERATIONS, MUTATION = 30, 300, 0.1


class AnchorFit(NamedTuple):
    """The mean IoU of an object and its best anchor, and the share that an anchor can reach."""

    mean_iou: float
    reachable: float


def anchor_fit(anchors: Anchors, sizes: np.ndarray) -> AnchorFit:
    """`sizes` are the objects' `(n, 2)` widths and heights in the network's pixels."""
    flat, sizes = np.reshape(anchors, (-1, 2)), _sample(sizes, np.random.default_rng(0))
    ratios = np.abs(np.log(sizes[:, None] / flat)).max(2).min(1)
    return AnchorFit(_fitness(flat, sizes), float((ratios < np.log(MAX_RATIO)).mean()))


def fit_anchors(sizes: np.ndarray, heads: int, anchors_a_head: int = 3) -> Anchors:
    """Anchors that fit `sizes`, the smallest for the finest head. The result is repeatable."""
    rng, count = np.random.default_rng(0), heads * anchors_a_head
    largest, sizes = np.quantile(sizes, 0.999, axis=0), _sample(sizes, rng)
    # Crops show each object at many scales, which also spreads a set of few different sizes.
    sizes = np.resize(sizes, (max(len(sizes), 100 * count), 2))
    sizes = sizes * rng.lognormal(0, 0.2, (len(sizes), 1))

    by_area = sizes[sizes.prod(1).argsort()]
    best = np.array([np.median(part, axis=0) for part in np.array_split(by_area, count)])
    for _ in range(K_MEANS_ROUNDS):
        nearest = _shape_ious(best, sizes).argmax(0)
        for anchor in np.unique(nearest):
            best[anchor] = sizes[nearest == anchor].mean(0)

    best_fitness = _fitness(best, sizes)
    for _ in range(GENERATIONS):
        mutant = best * rng.lognormal(0, MUTATION * rng.random(), best.shape)
        mutant = np.where(rng.random((count, 1)) < 0.3, mutant, best)
        if (fitness := _fitness(mutant, sizes)) > best_fitness:
            best, best_fitness = mutant, fitness

    best = best[best.prod(1).argsort()]
    best[-1] = np.maximum(best[-1], 2 * largest / MAX_RATIO)  # the few largest count for little
    rows = best.clip(min=1).round(1).reshape(heads, anchors_a_head, 2).tolist()
    return tuple(tuple((width, height) for width, height in head) for head in rows)


def _sample(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(sizes, MAX_SIZES, replace=False) if len(sizes) > MAX_SIZES else sizes


def _shape_ious(anchors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`(anchors, sizes)` IoUs of boxes with a common centre."""
    (widths, heights), (anchor_widths, anchor_heights) = sizes.T, anchors.T[:, :, None]
    shared = np.minimum(widths, anchor_widths) * np.minimum(heights, anchor_heights)
    return shared / (widths * heights + anchor_widths * anchor_heights - shared)


def _fitness(anchors: np.ndarray, sizes: np.ndarray) -> float:
    return float(_shape_ious(anchors, sizes).max(0).mean())
