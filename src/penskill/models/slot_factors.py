"""The factors of the rows being written, laid out for their products. Rows come and go, so little is copied twice."""

from collections.abc import Sequence

import torch
from torch import Tensor

from penskill.models.adaptive import Adapters, Sites, join_factors, split_factors
from penskill.models.llama import Llama


class SlotFactors:
    def __init__(self, llama: Llama, basis: Tensor | None) -> None:
        self._widths, self._basis = llama.widths, basis
        self._joined: tuple[Tensor | None, Sites] | None = None  # own factors, and the basis joined with them
        self._room = torch.zeros(0, 0, sum(llama.widths), device=llama.device)
        self._held: dict[int, Tensor | None] = {}  # whose factors each slot of the room has

    def adapters(self, factors: Sequence[Tensor | None], first: int, sigma: Tensor | None) -> Adapters:
        """For the slots from `first` on, given every slot's own factors."""
        if all(each is factors[first] for each in factors[first:]):
            return Adapters(self._common(factors[first]), sigma)
        return Adapters(self._common(None), sigma, split_factors(self._stacked(factors, first), self._widths))

    def _common(self, own: Tensor | None) -> Sites:
        if self._joined is None or self._joined[0] is not own:
            self._joined = own, join_factors(self._widths, self._basis, None if own is None else own.to(self._room))
        return self._joined[1]

    def _stacked(self, factors: Sequence[Tensor | None], first: int) -> Tensor:
        """[B, R, width], padded with 0."""
        rank = max(len(each) for each in factors[first:] if each is not None)
        if len(factors) > len(self._room) or rank > self._room.shape[1]:
            size = len(factors) + len(factors) // 4
            self._room, self._held = self._room.new_empty(size, rank, self._room.shape[2]), {}
        for slot, each in enumerate(factors[first:], first):
            if slot not in self._held or self._held[slot] is not each:
                self._held[slot] = each
                self._room[slot, 0 if each is None else len(each) :] = 0
                if each is not None:
                    self._room[slot, : len(each)] = each
        return self._room[first : len(factors), :rank]
