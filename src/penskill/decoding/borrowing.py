"""A small model drifts from its source to stock phrases. So the source's words that are not yet used get a bonus."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

BONUS = 1.5  # in nats, for a skill whose targets take all their words from their sources

Word = tuple[int, ...]  # the tokens that each spell it. It is empty for a common word, and for what is no word.
Spell = Callable[[int], Word]


def words(tokens: Iterable[int], spell: Spell) -> Counter[Word]:
    return Counter(filter(None, map(spell, tokens)))


def choose_bonus(sources: Iterable[Sequence[int]], targets: Sequence[Sequence[int]], spell: Spell) -> float:
    """In proportion to the share of the targets' words that their own sources hold."""
    wanted = [words(target, spell) for target in targets]
    borrowed = sum((each & words(source, spell)).total() for source, each in zip(sources, wanted, strict=True))
    return BONUS * borrowed / max(1, sum(each.total() for each in wanted))


@dataclass(frozen=True)
class Unused:
    """The words that a source holds more often than an output does so far."""

    words: Counter[Word]
    bonus: float

    def favour(self, scores: NDArray[np.float32]) -> None:
        scores[self._tokens] += self.bonus

    def after(self, token: int) -> tuple[Unused, float]:
        """What is left once the token is written, and the bonus that it had."""
        if (word := self._spelt.get(token)) is None:
            return self, 0.0
        return replace(self, words=self.words - Counter([word])), self.bonus

    @cached_property
    def _spelt(self) -> dict[int, Word]:
        return {token: word for word in self.words for token in word}

    @cached_property
    def _tokens(self) -> NDArray[np.intp]:
        return np.fromiter(self._spelt, np.intp)
