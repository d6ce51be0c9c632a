"""Bayesian spelling correction: the known word h with the largest P(h) P(typed | h)."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from rapidfuzz import process
from rapidfuzz.distance import OSA

CANDIDATES = 30_000  # the commonest words; more would slow every unknown word
EDIT_PROBABILITY = 0.001
SHORTEST, SHORTEST_FOR_TWO_EDITS = 4, 7  # shorter words are all near one another


class Speller:
    def __init__(self, frequencies: Iterable[tuple[str, int]]) -> None:
        self._frequency = dict(frequencies)
        self._by_length: dict[int, list[str]] = defaultdict(list)
        for word in self._frequency:
            self._by_length[len(word)].append(word)
        self.correct = lru_cache(maxsize=20_000)(self._correct)

    def _correct(self, typed: str) -> str:
        """The likeliest known word, or `typed` if none is near."""
        if len(typed) < SHORTEST or typed.isdigit():
            return typed
        reach = 2 if len(typed) >= SHORTEST_FOR_TWO_EDITS else 1
        near = [
            (self._frequency[word] * EDIT_PROBABILITY**edits, word)
            for length in range(len(typed) - reach, len(typed) + reach + 1)
            for word, edits, _ in process.extract(
                typed, self._by_length[length], scorer=OSA.distance, score_cutoff=reach, limit=None
            )
        ]
        return max(near)[1] if near else typed
