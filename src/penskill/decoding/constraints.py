"""Shapes, made ready for one model's tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from llguidance import LLTokenizer

from penskill.decoding import grammar
from penskill.decoding.choices import Choices
from penskill.decoding.request import Constraint, Scores
from penskill.decoding.shapes import Shape
from penskill.errors import PenskillError, RowError
from penskill.models.protocol import Model

if TYPE_CHECKING:  # a dataclass would set off a lazy import
    from llguidance import LLMatcher

CACHED = 256


@dataclass
class Json:
    """A place in a schema's grammar. Scores are not shared out again, so a forced token lowers the confidence."""

    matcher: LLMatcher
    steps: int = 1

    def fork(self) -> Json:
        return Json(self.matcher.deep_copy())

    start = fork

    def restrict(self, scores: Scores, *, best_only: bool) -> None:
        # A skill nearly always wants a token that is allowed, and checking one costs far less than a mask.
        if best_only and self.matcher.validate_tokens([int(scores.argmax())]):
            return
        bits = np.frombuffer(self.matcher.compute_bitmask(), dtype=np.uint8)
        allowed = np.unpackbits(bits, count=len(scores), bitorder="little")
        np.putmask(scores, (allowed == 0) | self.matcher.is_error(), -np.inf)

    def advance(self, token: int) -> bool:
        return self.matcher.consume_token(token) and self.matcher.is_stopped()


class Constraints:
    """`get(shape)` gives a request's constraint, or raises PenskillError if the model cannot keep to the shape."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.get: Callable[[Shape], Constraint] = lru_cache(CACHED)(self._build)

    def _build(self, shape: Shape) -> Constraint:
        if shape.schema is not None:
            return Json(grammar.matcher(shape.schema, self._vocabulary))
        try:
            return Choices(self._model, shape.choices)
        except RowError as error:  # the fault is the skill's, not one row's
            raise PenskillError(f"One of the choices cannot be written. {error}") from error

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        model: Any = self._model
        if not hasattr(getattr(model, "tokenizer", None), "raw"):
            raise PenskillError(f"{model.name} cannot keep to a JSON schema. Learn the skill with --free-text.")
        try:
            return LLTokenizer(model.tokenizer.raw.to_str(), n_vocab=model.vocabulary_size, eos_token=model.end_token)
        except ValueError as error:
            raise PenskillError(f"{model.name}'s tokenizer cannot keep to JSON: {error}. Use --free-text.") from error
