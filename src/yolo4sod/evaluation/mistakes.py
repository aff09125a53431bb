"""What a detector gets wrong at the default score threshold."""

from collections.abc import Sequence

import numpy as np

from yolo4sod.data.dataset import Dataset, Role
from yolo4sod.defaults import SCORE_THRESHOLD
from yolo4sod.evaluation.matching import UNMATCHED, Comparison, by_preference
from yolo4sod.models.config import NO_LABEL

OUTCOMES = ("found", "found as another class", "missed", "false")
RIGHT, CONFUSED, MISSED, FALSE = range(len(OUTCOMES))


class Mistakes:
    """Matches at an IoU of 0.5: within each class first, then what is left across classes.

    Attributes:
        confusion: Counts by true class (rows) and detected class; the last of each is "nothing".
        misses: For each image, how many objects were missed or taken for another class.
    """

    def __init__(self, dataset: Dataset, found: Sequence[np.ndarray]) -> None:
        truth = [sample.annotations for sample in dataset.samples]
        found = [f[(f["score"] > SCORE_THRESHOLD) & (f["label"] != NO_LABEL)] for f in found]
        comparison = Comparison(truth, found)
        self.truth, self.found = comparison.truth, comparison.found
        self.true_images, self.found_images = (
            np.repeat(range(len(dataset)), list(map(len, rows))) for rows in (truth, found)
        )
        regions = self.truth["role"] >= Role.CROWD
        matches = comparison.match(by_preference(comparison.same_class_pairs(), regions), regions)
        pairs = comparison.pairs[matches[comparison.pairs["detection"]] == UNMATCHED]
        pairs = pairs[regions[pairs["object"]] | ~np.isin(pairs["object"], matches)]
        matches = np.maximum(matches, comparison.match(by_preference(pairs, regions), regions))

        self.false = matches == UNMATCHED
        taken_for = np.full(len(self.truth), NO_LABEL)
        taken_for[matches[~self.false]] = self.found["label"][~self.false]
        self.counted = self.truth["role"] == Role.OBJECT
        right = taken_for == self.truth["label"]
        self.outcomes = np.select([taken_for == NO_LABEL, right], [MISSED, RIGHT], CONFUSED)

        self.confusion = np.zeros((len(dataset.class_names) + 1,) * 2, np.int64)
        np.add.at(self.confusion, (self.truth["label"][self.counted], taken_for[self.counted]), 1)
        np.add.at(self.confusion[NO_LABEL], self.found["label"][self.false], 1)
        self.misses = np.bincount(self.true_images[self.counted & ~right], minlength=len(dataset))

    def in_image(self, image: int) -> tuple[list[list[float]], list[int]]:
        """The boxes of its objects and false detections, and each one's place in `OUTCOMES`."""
        objects = self.counted & (self.true_images == image)
        false = self.found["box"][self.false & (self.found_images == image)].tolist()
        boxes = [*self.truth["box"][objects].tolist(), *false]
        return boxes, [*self.outcomes[objects].tolist(), *[FALSE] * len(false)]
