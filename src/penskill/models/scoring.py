"""The log-probability of targets, given prompts that are already read. Only the output positions are computed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from penskill.models.adaptive import Adapters, join_factors
from penskill.models.llama import Llama
from penskill.models.products import Frozen
from penskill.models.reading import ChatPrompt, fill

CHUNK = {"cpu": 128, "cuda": 1024}  # rows of logits held at once
CACHED = {"cpu": 4, "cuda": 1024}  # rows of logits that are normalised together, within a CPU's cache
BLOCK_COST = {"cpu": 8000, "cuda": 1_000_000}  # the fixed cost of a block's attention, in pairs of a query and a key


def log_likelihood(
    llama: Llama,
    header: Sequence[int],
    prompts: Sequence[ChatPrompt],
    memories: Sequence[Sequence[Tensor]],
    targets: Sequence[Sequence[int]],
    basis: Tensor | None,
    sigma: Tensor | None,
    own: Tensor | None,
) -> Tensor:
    """Each target's summed log-probability [B], under σ [B, sites, R] and own factors that all rows share."""
    device = llama.device
    fed = [[*header, *target[:-1]] for target in targets]
    sizes = [(len(tokens), sum(m.shape[3] for m in each)) for tokens, each in zip(fed, memories, strict=True)]
    blocks = _blocks(sizes, BLOCK_COST[device.type])
    order = [number for block in blocks for number in block]
    row = torch.tensor([number for number in order for _ in fed[number]], device=device)
    place = torch.cat([torch.arange(len(fed[number])) for number in order]).to(device)
    starts = torch.tensor([len(prompt.tokens) - len(header) for prompt in prompts], device=device)
    tokens = torch.tensor([token for number in order for token in fed[number]], device=device)
    attentions = [_Attention(llama, [memories[n] for n in block], [sizes[n] for n in block]) for block in blocks]
    counts = [sum(len(fed[number]) for number in block) for block in blocks]

    def attend(at: int, *heads: Tensor) -> Tensor:
        if len(blocks) == 1:
            return attentions[0](at, *heads)
        parts = zip(attentions, *(each.split(counts) for each in heads), strict=True)
        return torch.cat([attention(at, *part) for attention, *part in parts])

    adapters = Adapters(join_factors(llama.widths, basis, own), None if sigma is None else sigma[row])
    states = llama.run(tokens, starts[row] + place, attend, adapters, rough=True)
    scored = place >= len(header) - 1
    wanted = torch.tensor([token for number in order for token in targets[number]], device=device)
    each = _TargetLogProb.apply(states[scored], wanted, llama.logits)
    return each.new_zeros(len(targets)).index_add(0, row[scored], each)


def _blocks(sizes: Sequence[tuple[int, int]], fixed: int) -> list[list[int]]:
    """The cheapest way to group rows, given as (output, memory) lengths, into blocks that are padded together."""
    order = sorted(range(len(sizes)), key=lambda row: sizes[row][0] * sum(sizes[row]))
    best: list[tuple[int, list[list[int]]]] = [(0, [])]
    for end in range(1, len(order) + 1):
        steps = held = 0
        options = []
        for start in reversed(range(end)):
            steps, held = max(steps, sizes[order[start]][0]), max(held, sizes[order[start]][1])
            options.append((best[start][0] + fixed + (end - start) * (steps + 8) * (steps + held), start))
        cost, start = min(options)
        best.append((cost, [*best[start][1], order[start:end]]))
    return best[-1][1]


class _Attention:
    """Rows are padded here alone. Memories are scored apart from the outputs' own keys, so they get no gradient."""

    def __init__(self, llama: Llama, memories: Sequence[Sequence[Tensor]], sizes: Sequence[tuple[int, int]]) -> None:
        # Rounded sizes let oneDNN reuse its kernels from batch to batch.
        counts = torch.tensor([count for count, _ in sizes], device=llama.device)
        held = -(-max(length for _, length in sizes) // 32) * 32
        rows, steps = len(memories), -(-int(counts.max()) // 4) * 4
        row, place = (torch.arange(steps, device=llama.device) < counts[:, None]).nonzero(as_tuple=True)
        pairs, group = llama.pairs, llama.heads // llama.pairs
        room = llama.empty_memory(rows, tokens=held)
        lengths = torch.tensor([fill(room[:, :, number], each) for number, each in enumerate(memories)])
        self._keys, self._values = room.flatten(2, 3).unbind(1)  # [L, B P, S, E]
        padding = (torch.arange(held) >= lengths[:, None]).repeat_interleave(pairs, 0)[:, None]
        future = torch.ones(steps, steps, dtype=torch.bool).triu(1).repeat(group, 1)
        self._padding, self._future = (
            room.new_zeros(mask.shape).masked_fill_(mask.to(room.device), -torch.inf) for mask in (padding, future)
        )
        self._shape = (rows * pairs, -1, llama.head_width)
        self._steps, self._rows = steps, rows
        self._query_places, self._key_places = (
            ((row[:, None] * heads + torch.arange(heads, device=row.device)) * steps + place[:, None]).flatten()
            for heads in (llama.heads, pairs)
        )

    def __call__(self, at: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        asked = self._padded(queries, self._query_places)  # [B P, group T, E]: a key head's queries go together
        far = torch.bmm(asked, self._keys[at].mT).add_(self._padding)
        near = torch.bmm(asked, self._padded(keys, self._key_places).mT).add_(self._future)
        far, near = torch.cat([far, near], -1).softmax(-1).split([far.shape[2], self._steps], -1)
        seen = torch.baddbmm(torch.bmm(far, self._values[at]), near, self._padded(values, self._key_places))
        return seen.flatten(0, 1).index_select(0, self._query_places).view(len(queries), -1)

    def _padded(self, heads: Tensor, places: Tensor) -> Tensor:
        room = self._keys.new_zeros(self._rows * heads.shape[1] * self._steps, heads.shape[2])
        return room.index_copy_(0, places, heads.to(room.dtype).flatten(0, 1)).view(self._shape)


class _TargetLogProb(torch.autograd.Function):
    """The gradient is found with the value, so that no logits [N, V] are kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, wanted: Tensor, logits: Frozen) -> Tensor:
        values, slopes = [], []
        chunk, cached = CHUNK[states.device.type], CACHED[states.device.type]
        for some, tokens in zip(states.split(chunk), wanted.split(chunk), strict=True):
            block = logits.product(some)
            for rows, token in zip(block.split(cached), tokens[:, None].split(cached), strict=True):
                scores = rows.log_softmax(-1, dtype=torch.float32)
                values.append(scores.gather(1, token))
                if ctx.needs_input_grad[0]:
                    rows.copy_(scores.exp_().scatter_(1, token, values[-1].expm1()))
            if ctx.needs_input_grad[0]:
                slopes.append(-logits.transposed(block).float())
        ctx.slopes = slopes
        return torch.cat(values)[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.cat(ctx.slopes) * gradient[:, None], None, None
