"""Fitting a model to labelled extracts, in memory that does not grow with them."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from mailfilter.bayes.features import Features, learned_features
from mailfilter.bayes.fitting import GramCounter, fit
from mailfilter.bayes.model import Counts, ModelSpec
from mailfilter.bayes.ngram import NgramModel
from mailfilter.bayes.textbook import WordCounter
from mailfilter.bayes.words import words_of
from mailfilter.errors import UserError, cause
from mailfilter.message.extract import Extract
from mailfilter.parallel import CHUNK_WEIGHT, parallel_map

Labelled = tuple[bytes, bool]  # a packed extract, and whether it is spam


class _Spool(Sequence[Features]):
    """Features on disk, since the learner passes over them several times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[tuple[int, int, int]] = []
        self._end = 0

    @staticmethod
    def pack(found: Features) -> tuple[bytes, int]:
        return found.bounds.tobytes() + found.indices.tobytes(), len(found.bounds)

    @staticmethod
    def _unpack(record: bytes, slots: int) -> Features:
        bounds = np.frombuffer(record, np.intp, slots)
        return Features(np.frombuffer(record, np.uint32, -1, bounds.nbytes), bounds)

    def append(self, record: bytes, slots: int) -> Features:
        self._file.write(record)
        self._places.append((len(record), self._end, slots))
        self._end += len(record)
        return self._unpack(record, slots)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        size, offset, slots = self._places[index]
        return self._unpack(os.pread(self._file.fileno(), size, offset), slots)


def _packed_features(labelled: Labelled) -> tuple[tuple[bytes, int], bool]:
    packed, is_spam = labelled
    return _Spool.pack(learned_features(Extract.unpack(packed))), is_spam


def fit_default(examples: Iterable[Labelled], scratch: str | None = None) -> NgramModel:
    counter = GramCounter()
    try:
        with tempfile.TemporaryFile(dir=scratch, buffering=1 << 20) as file:
            spool = _Spool(file)
            for record, is_spam in parallel_map(_packed_features, examples, lambda _: 2):
                counter.add(spool.append(*record), is_spam)
            file.flush()
            return NgramModel(fit(spool, counter.labels, counter.ratios()), counter.counts)
    except OSError as error:
        folder = scratch or tempfile.gettempdir()
        raise UserError(
            f"fitting needs about 12 KB a message in {folder}: {cause(error)}"
        ) from None


def count_words(examples: Iterable[Labelled], spec: ModelSpec) -> tuple[WordCounter, Counts]:
    def count(batch: list[Labelled]) -> tuple[list[dict[str, int]], list[bool]]:
        by_class: list[Counter[str]] = [Counter(), Counter()]
        for packed, is_spam in batch:
            by_class[is_spam].update(words_of(Extract.unpack(packed), spec))
        return list(by_class), [is_spam for _, is_spam in batch]

    remaining, words, labels = iter(examples), WordCounter(), []
    batches = iter(lambda: list(islice(remaining, 2 * CHUNK_WEIGHT)), [])
    for by_class, batch_labels in parallel_map(count, batches, len):
        labels += batch_labels
        for is_spam, counts in enumerate(by_class):
            for word, times in counts.items():
                words.words[word][is_spam] += times
    return words, Counts(labels.count(False), labels.count(True))
