"""The rows that a backbone is writing.

Each row has a slot for its keys and values. The slots in use are always the first ones, so a step attends over one
block, and a row that ends costs one move.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import prod
from typing import Any

import torch
from torch import Tensor

from penskill.models.adaptive import Adapters
from penskill.models.drafts import draft
from penskill.models.llama import Llama, attention
from penskill.models.protocol import Conditioning
from penskill.models.reading import ChatPrompt, Reader, Tokens, fill, summary
from penskill.models.slot_factors import SlotFactors

SPARE = 16  # tokens of room that are added beyond the need, so that the block seldom has to grow
BAND = 8  # slots that attend together, as far as their longest
GROUP = 16  # prompts that are read before their memories are moved into slots


@dataclass
class _Slot:
    """`length` counts the tokens held, exemplars included. `position` is that of the next token.

    `read` and `written` are the tokens that drafts are made from.
    """

    length: int
    position: int
    read: Tokens
    written: Tokens
    sigma: Tensor | None
    factors: Tensor | None

    def take(self, tokens: Sequence[int]) -> None:
        self.length += len(tokens)
        self.position += len(tokens)
        self.written += tuple(tokens)


class BackboneState:
    def __init__(
        self,
        llama: Llama,
        reader: Reader,
        header: Sequence[int],
        basis: Tensor | None,
        sigma: Callable[[Sequence[ChatPrompt], Sequence[Conditioning]], Tensor | None],
    ) -> None:
        self._llama, self._reader, self._header, self._sigma = llama, reader, header, sigma
        self._slots: list[_Slot] = []
        self._order: list[int] = []  # each row's slot
        self._room = self._memory = llama.empty_memory(0, tokens=0)  # the memory is a view of the room
        self._factors = SlotFactors(llama, basis)
        self._adapters: Adapters | None = None  # those of a step, until the slots change
        self._ahead: list[tuple[int, Tensor]] = []  # a lone row's drafted tokens, each with the logits after it

    def admit(self, prompts: Sequence[Any], conditioning: Sequence[Conditioning]) -> Tensor:
        first, header = len(self._slots), self._header
        self._reserve(first + len(prompts), max(prompt.size for prompt in prompts))
        sigma = self._sigma(prompts, conditioning)
        for start in range(0, len(prompts), GROUP):
            for row, memories in enumerate(self._reader.read(prompts[start : start + GROUP]), start):
                length = fill(self._memory[:, :, first + row], memories)
                if on_read := conditioning[row].on_read:
                    on_read(summary(memories))
                position = len(prompts[row].tokens) - len(header)
                read = sum(prompts[row].shown, prompts[row].body)
                skill = None if sigma is None else sigma[row], conditioning[row].factors
                self._slots.append(_Slot(length, position, read, (), *skill))
        self._order += range(first, len(self._slots))
        self._adapters, self._ahead = None, []
        tokens = torch.tensor([header] * len(prompts), device=self._llama.device)
        states = self._feed(first, tokens, self._adapt(first, len(header)))
        for slot in self._slots[first:]:
            slot.take(header)
        return self._llama.logits.product(states[len(header) - 1 :: len(header)])

    def step(self, tokens: Tensor) -> Tensor:
        logits = self._step_alone(int(tokens)) if len(self._slots) == 1 else self._step_together(tokens)
        for slot, token in zip(self._order, tokens.tolist(), strict=True):
            self._slots[slot].take([token])
        return logits

    def _step_alone(self, token: int) -> Tensor:
        if not self._ahead or self._ahead[0][0] != token:
            (slot,) = self._slots
            fed = [token, *draft([*slot.written, token], slot.read)]
            self._reserve(1, slot.length + len(fed))
            self._adapters = self._adapters or self._adapt(0, 1)
            states = self._feed(0, torch.tensor([fed], device=self._llama.device), self._adapters)
            self._ahead = list(zip(fed, self._llama.logits.product(states).split(1), strict=True))
        return self._ahead.pop(0)[1]

    def _step_together(self, tokens: Tensor) -> Tensor:
        self._reserve(len(self._slots), max(slot.length for slot in self._slots) + 1)
        order = torch.tensor(self._order, device=self._llama.device)
        fed = torch.empty_like(order).index_copy_(0, order, tokens.to(order.device))
        self._adapters = self._adapters or self._adapt(0, 1)
        return self._llama.logits.product(self._feed(0, fed[:, None], self._adapters)[order])

    def select(self, rows: Sequence[int]) -> None:
        wanted = [self._order[row] for row in rows]
        staying = {slot for slot in wanted if slot < len(rows)}
        free = (slot for slot in range(len(rows)) if slot not in staying)
        if len(rows) > len(self._slots):
            self._reserve(len(rows), 0)
        slots: dict[int, _Slot] = {}
        self._order = []
        for old in wanted:
            new = old if old in staying and old not in slots else next(free)
            slots[new] = replace(self._slots[old])
            if new != old:
                length = slots[new].length
                self._memory[:, :, new, :, :length] = self._memory[:, :, old, :, :length]
            self._order.append(new)
        self._slots = [slots[slot] for slot in range(len(rows))]
        self._adapters, self._ahead = None, []

    def _adapt(self, first: int, steps: int) -> Adapters:
        """The skills of the slots from `first` on, for `steps` tokens each."""
        sigmas = [slot.sigma for slot in self._slots[first:] if slot.sigma is not None]
        sigma = torch.stack(sigmas).repeat_interleave(steps, 0) if sigmas else None
        return self._factors.adapters([slot.factors for slot in self._slots], first, sigma)

    def _feed(self, first: int, tokens: Tensor, adapters: Adapters) -> Tensor:
        """Give tokens [B, T] to the slots from `first` on, and return the states [B T, D]. No slot moves on."""
        llama, slots = self._llama, self._slots[first:]
        (rows, steps), pairs, width = tokens.shape, llama.pairs, llama.head_width
        ahead = torch.arange(steps, device=tokens.device)
        places = tokens.new_tensor([slot.length for slot in slots])[:, None] + ahead  # [B, T]
        positions = tokens.new_tensor([slot.position for slot in slots])[:, None] + ahead
        memory = self._memory[:, :, first : first + rows]
        unseen = torch.arange(memory.shape[4], device=tokens.device) > places[:, None, :, None]
        mask = memory.new_zeros(unseen.shape).masked_fill_(unseen, -torch.inf)
        mask = mask.repeat(1, pairs, llama.heads // pairs, 1).flatten(0, 1)
        index = (torch.arange(rows, device=tokens.device).repeat_interleave(steps), places.flatten())
        by_place, held = memory.permute(0, 2, 4, 1, 3, 5), memory.flatten(2, 3)
        bands = [(*held[:, :, some, :end].unbind(1), mask[some, :, :end]) for some, end in self._bands(slots, steps)]
        sizes = [len(band[2]) for band in bands]

        def attend(at: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            by_place[at].index_put_(index, torch.stack([keys, values], 1).to(memory.dtype))
            asked = queries.to(memory.dtype).view(rows, steps, -1, width).transpose(1, 2)
            asked = asked.reshape(rows * pairs, -1, width)
            parts = zip(asked.split(sizes) if len(bands) > 1 else [asked], bands, strict=True)
            each = [attention(q, k[at], v[at], mask) for q, (k, v, mask) in parts]
            seen = torch.cat(each) if len(bands) > 1 else each[0]
            return seen.view(rows, -1, steps, width).transpose(1, 2).reshape(rows * steps, -1)

        return llama.run(tokens.flatten(), positions.flatten(), attend, adapters)

    def _bands(self, slots: Sequence[_Slot], steps: int) -> list[tuple[slice, int | None]]:
        """Runs of the slots' key heads, each with the tokens that it must attend to."""
        if not self._memory.is_cpu or self._memory.dtype != torch.float32:
            return [(slice(None), None)]  # oneDNN would copy a part of the block, and a GPU pays for each call
        heads = BAND * self._llama.pairs
        ends = (max(slot.length for slot in band) + steps for band in batched(slots, BAND, strict=False))
        return [(slice(at * heads, (at + 1) * heads), end) for at, end in enumerate(ends)]

    def _reserve(self, rows: int, tokens: int) -> None:
        """Make room for so many rows and tokens. A block that is far longer than its rows is shortened."""
        old, used = self._memory, len(self._slots)
        held = max((slot.length for slot in self._slots), default=0)
        tokens = max(tokens, held)
        length = (tokens + max(SPARE, tokens // 8)) // 16 * 16 + 16
        if rows <= old.shape[2] and tokens <= old.shape[4] <= 1.4 * length:
            return
        shape = (*old.shape[:2], max(rows, used + used // 4), old.shape[3], length, old.shape[5])
        if used or prod(shape) > self._room.numel():  # else the last batch's serves, since fresh pages are slow
            self._room = self._llama.empty_memory(shape[2], tokens=length)
        self._memory = self._room.flatten()[: prod(shape)].view(shape)
        self._memory[:, :, :used, :, :held] = old[:, :, :used, :, :held]
