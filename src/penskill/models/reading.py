"""What the unchanged backbone makes of a prompt: keys and values that do not depend on the skill.

A memory is one text's keys and values [L, 2, P, tokens, E].
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from penskill.models import packing
from penskill.models.llama import Llama, attention
from penskill.models.protocol import Prompt

Tokens = tuple[int, ...]
Mix = Callable[[int, Tensor], Tensor]  # (layer, queries [N, H, E]) to what they see [N, H E]
CHUNK = {"cpu": 768, "cuda": 32768}  # tokens in one pass: enough for efficient products, and within a CPU's cache
BLOCK = 128  # tokens that attend together. Keys after a block are skipped.


@dataclass(frozen=True, eq=False, kw_only=True)
class ChatPrompt(Prompt):
    """`tokens` are `lead`, `body` and the assistant's header. Rows with one instruction share their `lead`.

    `shown` are the exemplars' tokens. Each is read after the header, as a turn of the assistant's.
    """

    lead: Tokens
    body: Tokens
    shown: tuple[Tokens, ...] = ()
    capitals: bool = False

    @property
    def header(self) -> Tokens:
        return tuple(self.tokens[len(self.lead) + len(self.body) :])

    @property
    def size(self) -> int:
        return len(self.tokens) + sum(len(self.header) - 1 + len(tokens) for tokens in self.shown)


@dataclass(frozen=True)
class _Text:
    """Tokens that follow `lead`. An exemplar ends before position 0, so it needs no room among a row's positions."""

    tokens: Tokens
    lead: Tokens = ()
    exemplar: bool = False

    def __len__(self) -> int:
        return len(self.lead) + len(self.tokens)

    @property
    def start(self) -> int:
        return -len(self.tokens) if self.exemplar else len(self.lead)

    @property
    def held(self) -> int:
        """Tokens in its memory. An exemplar's has its lead but for the first, which only soaks up attention."""
        return len(self) - 1 if self.exemplar else len(self.tokens)


class Reader:
    """Keeps leads and exemplars within `budget` bytes, dropping the least recently used. Threads may share it.

    When `studying`, it keeps sources too, and drops nothing: passes over more examples than fit would find none.
    """

    def __init__(self, llama: Llama, budget: int, *, studying: bool = False) -> None:
        self._llama, self._free, self._studying = llama, budget, studying
        self._kept: OrderedDict[_Text, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, prompts: Sequence[ChatPrompt]) -> list[list[Tensor]]:
        """The memories that each row's output attends to: its lead, its source and its exemplars."""
        rows = [[_Text(p.body, p.lead), *(_Text(each, p.header, exemplar=True) for each in p.shown)] for p in prompts]
        texts = [text for row in rows for text in row]
        leads = self._memories([_Text(text.lead) for text in texts], {})
        found = self._memories(texts, leads)
        return [[leads[_Text(row[0].lead)], *(found[text] for text in row)] for row in rows]

    def _memories(self, texts: Sequence[_Text], leads: dict[_Text, Tensor]) -> dict[_Text, Tensor]:
        with self._lock:
            found = {text: self._kept[text] for text in texts if text in self._kept}
            for text in found:
                self._kept.move_to_end(text)
        new = sorted((text for text in dict.fromkeys(texts) if text not in found), key=len)
        for chunk in _chunks(new, CHUNK[self._llama.device.type]):
            for text, memory in zip(chunk, self._encode(chunk, leads), strict=True):
                found[text] = self._keep(text, memory) if self._studying or text.exemplar or not leads else memory
        return found

    def _keep(self, text: _Text, memory: Tensor) -> Tensor:
        with self._lock:
            while self._free < memory.nbytes and self._kept and not self._studying:
                self._free += self._kept.popitem(last=False)[1].nbytes
            if self._free >= memory.nbytes and text not in self._kept:
                self._free -= memory.nbytes
                memory = self._kept[text] = memory.clone()  # a view would keep its whole chunk
        return memory

    @torch.no_grad()
    def _encode(self, texts: Sequence[_Text], leads: dict[_Text, Tensor]) -> list[Tensor]:
        llama, spans = self._llama, _spans(texts)
        memory = llama.empty_memory(tokens=spans[-1][1])
        for text, (start, _) in zip(texts, spans, strict=True):
            if text.lead:
                lead = memory[..., start - len(text.lead) : start, :].copy_(leads[_Text(text.lead)])
                if text.exemplar:
                    lead[:, 0] = llama.moved(lead[:, 0], -len(text))
        places = torch.cat([torch.arange(*span) for span in spans]).to(llama.device)
        mix = _in_blocks(llama, texts, memory) if memory.is_cpu else _in_runs(llama, texts, memory, places)

        def attend(at: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
            memory[at, 0].index_copy_(1, places, keys.transpose(0, 1))
            memory[at, 1].index_copy_(1, places, values.transpose(0, 1))
            last = at == len(llama.layers) - 1  # nothing reads what the last layer makes of a source
            return None if last else mix(at, queries)

        tokens = torch.tensor([token for text in texts for token in text.tokens], device=llama.device)
        positions = torch.cat([torch.arange(len(text.tokens)) + text.start for text in texts]).to(llama.device)
        # Leads are not read roughly: a text's first token has inputs that are too large to round.
        llama.run(tokens, positions, attend, rough=bool(leads))
        return [memory[..., end - text.held : end, :] for text, (_, end) in zip(texts, spans, strict=True)]


def summary(memories: Sequence[Tensor]) -> Tensor:
    """The average [L P E] of the values of a row's source, from what `read` gave for the row."""
    return memories[1][:, 1].mean(2, dtype=torch.float32).flatten()


def fill(room: Tensor, memories: Sequence[Tensor]) -> int:
    """Put memories end to end at the start of room [L, 2, P, tokens, E], and return their length."""
    length = 0
    for memory in memories:
        room[..., length : length + memory.shape[3], :] = memory
        length += memory.shape[3]
    return length


def _in_blocks(llama: Llama, texts: Sequence[_Text], memory: Tensor) -> Mix:
    """For a CPU: each text attends apart, with no padding."""
    group = llama.heads // llama.pairs
    blocks, sizes = [], []  # each block's keys, values and mask, and its number of queries for each key head
    for text, (start, end) in zip(texts, _spans(texts), strict=True):
        first = start - len(text.lead)
        for block in range(start, end, BLOCK):
            last = min(block + BLOCK, end)
            future = memory.new_full((last - block, last - first), -torch.inf).triu_(block - first + 1)
            blocks.append((*memory[..., first:last, :].unbind(1), future.repeat_interleave(group, 0)))
            sizes.append((last - block) * group)

    def mix(at: int, queries: Tensor) -> Tensor:
        asked = queries.unflatten(1, (-1, group)).transpose(0, 1).flatten(1, 2).split(sizes, 1)  # [P, T group, E]
        seen = [attention(q, k[at], v[at], mask) for q, (k, v, mask) in zip(asked, blocks, strict=True)]
        return torch.cat(seen, 1).view(llama.pairs, len(queries), -1).transpose(0, 1).flatten(1)

    return mix


def _in_runs(llama: Llama, texts: Sequence[_Text], memory: Tensor, places: Tensor) -> Mix:
    """For a GPU, where a call costs more than padding does: texts of like length attend together."""
    runs = packing.similar_runs([len(text) for text in texts])
    packed = packing.Packed([text.lead + text.tokens for text in texts], runs, llama.device)

    def mix(at: int, queries: Tensor) -> Tensor:
        asked = queries.new_zeros(len(packed.tokens), *queries.shape[1:])
        asked.index_copy_(0, places, queries * llama.head_width**0.5)  # torch's attention scales them again
        held = memory[at].permute(2, 0, 1, 3).repeat_interleave(llama.heads // llama.pairs, 2)
        return packing.attend(packed, asked, packed, held, causal=True).index_select(0, places).flatten(1)

    return mix


def _spans(texts: Sequence[_Text]) -> list[tuple[int, int]]:
    """Where each text's own tokens lie, when the texts are put end to end, each after its lead."""
    return [(end - len(text.tokens), end) for text, end in zip(texts, accumulate(map(len, texts)), strict=True)]


def _chunks(texts: Sequence[_Text], most: int) -> Iterator[list[_Text]]:
    chunk: list[_Text] = []
    size = 0
    for text in texts:
        if chunk and size + len(text.tokens) > most:
            yield chunk
            chunk, size = [], 0
        chunk.append(text)
        size += len(text.tokens)
    if chunk:
        yield chunk
