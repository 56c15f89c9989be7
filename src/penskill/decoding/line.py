"""One output in the making, which takes one row of the model's state."""

import copy
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from penskill.decoding.choices import Place
from penskill.decoding.loops import discourage
from penskill.decoding.output import FinishReason, Output
from penskill.decoding.request import Request, Scores
from penskill.decoding.transcript import Transcript, first_stop
from penskill.models.protocol import Model


class Line:
    """`log_probs` has the end token's too. `total` is their sum with any bonuses. `reason` is None until it ends."""

    def __init__(self, model: Model, request: Request, on_text: Callable[[str], None] | None = None) -> None:
        self.tokens: list[int] = []
        self.log_probs: list[float] = []
        self.total = 0.0
        self.reason: FinishReason | None = None
        self._request = request
        self._unused = request.unused
        self._end = model.end_token
        self._decode = partial(model.decode, prompt=request.prompt)
        self._cursor = request.constraint.start() if request.constraint else None
        self._on_text = None if isinstance(self._cursor, Place) else on_text
        self._transcript = Transcript(self._decode, request.options.stop) if request.options.stop or on_text else None
        self.sent = 0  # characters given to on_text

    def fork(self) -> Line:
        twin = copy.copy(self)
        twin.tokens, twin.log_probs = self.tokens.copy(), self.log_probs.copy()
        twin._cursor = self._cursor.fork() if self._cursor else None
        twin._transcript = copy.copy(self._transcript)
        return twin

    def restrict(self, scores: Scores, *, best_only: bool = False) -> None:
        """Rule out the tokens that may not come next, lower those that would loop, and raise the source's."""
        if self._cursor:
            self._cursor.restrict(scores, best_only=best_only)
            return
        if len(self.tokens) < self._request.options.min_tokens:
            scores[self._end] = -np.inf
        if self._request.repeats:
            discourage(scores, self.tokens, self._request.prompt.tokens, self._request.repeats)
        if self._unused:
            self._unused.favour(scores)

    def extend(self, token: int, log_prob: float) -> None:
        if not math.isfinite(log_prob):
            self.reason = "failed"
            return
        self._unused, bonus = self._unused.after(token) if self._unused else (None, 0.0)
        self.log_probs.append(log_prob - bonus)
        self.total += log_prob
        ended = bool(self._cursor and self._cursor.advance(token)) or token == self._end
        if token != self._end:
            self.tokens.append(token)
            if self._transcript:
                piece = self._transcript.add(token)
                ended |= self._transcript.stopped
                if piece and self._on_text:
                    self.sent += len(piece)
                    self._on_text(piece)
        if ended:
            self.reason = "stop"
        elif len(self.tokens) >= self._request.limit:
            self.reason = "length"

    def output(self) -> Output:
        prompt = self._request.prompt
        output = partial(Output, prompt_tokens=len(prompt.tokens), tokens=len(self.tokens), exemplars=prompt.exemplars)
        if self.reason in (None, "failed"):
            return output("", "failed", problem="No token can come next. Try fp32 precision, or a simpler schema.")
        if isinstance(self._cursor, Place):
            label = self._cursor.node.labels[0]
            return output(label.text, "stop", min(1.0, math.exp(self.total)), tokens=len(label.tokens) - 1)
        text = self._decode(self.tokens)
        end = first_stop(text, self._request.options.stop)
        return output(text[:end], self.reason if end is None else "stop", confidence(self.log_probs))


def confidence(log_probs: list[float]) -> float:
    """The geometric mean of the tokens' probabilities."""
    return min(1.0, math.exp(sum(log_probs) / len(log_probs)))
