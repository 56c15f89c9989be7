"""What search, the scheduler and few-shot inference may ask of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from penskill.text.rows import Input


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditioning:
    """How one row is to be written. A model reads the fields that it has a use for.

    `sigma` is a correction to the σ that `z` sets. `factors` are a skill's own low-rank factors, flat.
    `exemplars` are outputs whose style the row should follow, nearest first. `on_read` is given a summary of
    the source, before the row's first token. With `capitals`, the model works in ordinary case, and its text is raised.
    """

    instruction: str = ""
    z: Tensor | None = None
    sigma: Tensor | None = None
    factors: Tensor | None = None
    exemplars: tuple[str, ...] = ()
    capitals: bool = False
    on_read: Callable[[Tensor], None] | None = None


@dataclass(frozen=True, eq=False)
class Prompt:
    """An encoded input. A model may subclass it to carry more. `exemplars` are the ones that the row will follow."""

    tokens: Sequence[int]
    exemplars: tuple[str, ...] = ()
    truncated: bool = False

    @property
    def size(self) -> int:
        """The tokens that a state holds for it."""
        return len(self.tokens)


class State(Protocol):
    """The rows being written. Logits are unnormalised, in any float type, and the caller may change them in place."""

    def admit(self, prompts: Sequence[Prompt], conditioning: Sequence[Conditioning]) -> Tensor:
        """Add rows after the present ones, and return the logits [len(prompts), V] of their first tokens."""

    def step(self, tokens: Tensor) -> Tensor:
        """Feed each row its next token [B], and return the logits [B, V] of the one after."""

    def select(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order. A row may be named twice, and an empty list drops all."""


class Model(Protocol):
    """`context` bounds one row's prompt and output together, in tokens.

    `capacity` is the model's memory budget for one state: rows times the longest row, in tokens, stays under it.
    `fingerprints` names what a skill depends on, such as {"weights": ..., "tokenizer": ...}.
    """

    name: str
    end_token: int
    context: int
    capacity: int
    fingerprints: dict[str, str]

    def prompt(self, row: Input, conditioning: Conditioning, *, truncate: bool = False) -> Prompt:
        """Raises RowError if the row is not encodable, or is too long and may not be truncated."""

    def encode_target(self, text: str, prompt: Prompt) -> list[int]:
        """The tokens of an output, with the end token. Raises RowError."""

    def decode(self, tokens: Sequence[int], prompt: Prompt) -> str:
        """The text of output tokens, which hold no end token."""

    def score(
        self, prompts: Sequence[Prompt], conditioning: Sequence[Conditioning], targets: Sequence[Sequence[int]]
    ) -> Tensor:
        """Each target's summed log-probability [B], differentiable with respect to the conditioning's tensors."""

    def open(self) -> State:
        """A state with no rows. It shares nothing that changes with other states."""
