"""Fitting the default model to labelled features, and correcting it for one more message."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mailfilter.bayes.features import BODY, TABLE_SIZE, Features
from mailfilter.bayes.model import Counts
from mailfilter.bayes.ngram import LENGTH_FLOOR, SLOT_WEIGHTS, Table

SMOOTHING = 0.5  # sightings credited to every gram
SLACK = 0.25  # 1 / 2C of the squared hinge loss
PASSES = 8
FULL_PASSES = (0, 3)  # the others visit only examples that were near the margin
NEAR_MARGIN = 1.1

_SLOT_WEIGHTS = np.array(SLOT_WEIGHTS, np.float32)
Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


class Patch(NamedTuple):
    """New values for some entries of the table."""

    indices: NDArray[np.uint32]
    entries: Table

    def pack(self) -> bytes:
        return self.entries.astype("<c8").tobytes() + self.indices.astype("<u4").tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> "Patch":
        count = len(packed) // 12
        return cls(
            np.frombuffer(packed, "<u4", count, 8 * count), np.frombuffer(packed, "<c8", count)
        )


def _log_ratios(in_ham: Floats, in_spam: Floats, counts: Counts) -> Floats:
    if not min(counts):
        return np.zeros_like(in_ham)  # one class alone tells nothing apart
    # The same frequency is added to both classes, so an unseen gram has ratio 0.
    floor = np.float32(SMOOTHING * (1 / counts.spam + 1 / counts.ham) / 2)
    ratios: Floats = np.log((in_spam / counts.spam + floor) / (in_ham / counts.ham + floor))
    return ratios


def _vectors(found: Features, ratios: Floats) -> Iterator[tuple[Indices, Floats]]:
    """The message, and the message with its last passage in place of its body."""
    indices = found.indices.astype(np.intp)
    values, bounds = ratios.take(indices), found.bounds
    lengths = np.sqrt(np.add.reduceat(values * values, bounds[:-1]) + np.float32(LENGTH_FLOOR))
    values *= (_SLOT_WEIGHTS[: len(lengths)] / lengths).repeat(bounds[1:] - bounds[:-1])
    body, passage = bounds[BODY], bounds[BODY + 1]
    yield indices[:passage], values[:passage]
    if passage < len(values):
        yield (
            np.concatenate((indices[:body], indices[passage:])),
            np.concatenate((values[:body], values[passage:])),
        )


def _step(
    found: Features, is_spam: bool, ratios: Floats, weights: Floats, duals: list[float]
) -> bool:
    """Dual coordinate descent on one message. True if it is still near the margin."""
    sign, near = 1 if is_spam else -1, False
    for place, (indices, values) in enumerate(_vectors(found, ratios)):
        current = weights.take(indices)
        margin, dual = sign * float(current.dot(values)), duals[place]
        near = near or margin < NEAR_MARGIN or dual > 0
        if margin < 1 or dual:
            step = max((1 - margin - SLACK * dual) / (float(values.dot(values)) + SLACK), -dual)
            duals[place] += step
            weights.put(indices, current + values * np.float32(sign * step))
    return near


class GramCounter:
    """How many messages of each class hold each gram."""

    def __init__(self) -> None:
        self._holding = np.zeros((2, TABLE_SIZE), np.float32)
        self.labels: list[bool] = []

    def add(self, found: Features, is_spam: bool) -> None:
        row = self._holding[int(is_spam)]
        indices = found.indices[: found.bounds[BODY + 1]].astype(np.intp)
        row.put(indices, row.take(indices) + np.float32(1))
        self.labels.append(is_spam)

    @property
    def counts(self) -> Counts:
        return Counts(self.labels.count(False), self.labels.count(True))

    def ratios(self) -> Floats:
        return _log_ratios(self._holding[0], self._holding[1], self.counts)


def fit(examples: Sequence[Features], labels: list[bool], ratios: Floats) -> Table:
    """The same examples in the same order always give the same table."""
    weights = np.zeros(TABLE_SIZE, np.float32)
    duals = [[0.0, 0.0] for _ in labels]
    near: list[int] = []
    for number in range(PASSES):
        visited = range(len(labels)) if number in FULL_PASSES else near
        near = [n for n in visited if _step(examples[n], labels[n], ratios, weights, duals[n])]
    table = np.empty(TABLE_SIZE, np.complex64)
    table.real, table.imag = ratios, weights
    return table


def correction(table: Table, counts: Counts, found: Features, is_spam: bool) -> Patch:
    """Move the model just far enough to get one message right. `counts` includes it."""
    indices, positions = np.unique(found.indices, return_inverse=True)
    entries = table[indices]
    ratios, weights = entries.real.copy(), entries.imag.copy()
    sighting = np.array([[not is_spam], [is_spam]], np.float32)
    ratios[ratios == 0] = _log_ratios(sighting[0], sighting[1], counts)[0]
    local, duals = Features(positions.astype(np.uint32), found.bounds), [0.0, 0.0]
    for _ in range(2):
        _step(local, is_spam, ratios, weights, duals)
    entries.real, entries.imag = ratios, weights
    return Patch(indices, entries)
