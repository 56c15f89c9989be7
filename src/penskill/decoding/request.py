"""One row's order to the scheduler, and what may constrain it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from penskill.decoding.borrowing import Unused
from penskill.decoding.options import Options
from penskill.errors import PenskillError, RowError
from penskill.models.protocol import Conditioning, Prompt

Scores = NDArray[np.float32]  # one row's log-probabilities [V]


class Cursor(Protocol):
    """A place in a constraint."""

    def restrict(self, scores: Scores, *, best_only: bool) -> None:
        """Set the tokens that may not come next to -inf. With `best_only`, only the best score will be read."""

    def advance(self, token: int) -> bool:
        """Move past a token, and say whether that settles the output."""

    def fork(self) -> Self:
        """A copy that moves on its own."""


class Constraint(Protocol):
    """`steps` is the least `max_tokens` that it can work with."""

    steps: int

    def start(self) -> Cursor:
        """The place before the first token."""


@dataclass(frozen=True, eq=False)
class Request:
    """`options.max_tokens` must be set. `on_text` gets pieces of the first output, which join to its text.

    Free text is discouraged from holding a run of tokens more than `repeats` times. With 0, it is not. It
    is drawn to the source's `unused` words.
    """

    prompt: Prompt
    conditioning: Conditioning
    options: Options
    constraint: Constraint | None = None
    on_text: Callable[[str], None] | None = None
    repeats: int = 0
    unused: Unused | None = None

    def __post_init__(self) -> None:
        if self.options.max_tokens is None:
            raise ValueError("A request needs its max_tokens.")
        if self.constraint is None:
            return
        if self.options.stop or self.options.min_tokens:
            raise PenskillError(
                "This skill writes labels or JSON, which stop and min_tokens would break. "
                "Leave them out, or learn the skill as free text."
            )
        if self.limit < self.constraint.steps:
            raise RowError(
                f"Telling the choices apart takes {self.constraint.steps} tokens, and the limit is {self.limit}. "
                "Raise max_tokens or shorten the input.",
                "too_long",
            )

    @property
    def limit(self) -> int:
        return self.options.max_tokens or 0

    @property
    def length(self) -> int:
        """The most tokens that one of its rows can come to hold."""
        return self.prompt.size + self.limit
