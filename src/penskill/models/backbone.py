"""A pretrained decoder as a model that takes skills, with or without a space."""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, batched
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from penskill.errors import PenskillError, RowError
from penskill.models.adaptive import split_factors
from penskill.models.backbone_state import GROUP, BackboneState
from penskill.models.latent import Prior
from penskill.models.layout import SITES, digest, read_layout, read_weights
from penskill.models.llama import Llama
from penskill.models.precision import choose_precision
from penskill.models.protocol import Conditioning, Prompt
from penskill.models.reading import ChatPrompt, Reader, Tokens, summary
from penskill.models.scoring import log_likelihood
from penskill.models.space import Space
from penskill.text.capitals import in_ordinary_case
from penskill.text.rows import Input
from penskill.text.tokenizer import Tokenizer, shared_start

CONTEXT = 8192
EXEMPLAR_TOKENS = 64  # of a longer exemplar, the start is shown
STATE_BYTES = 768 << 20  # keys and values of the rows being written
SHARED_BYTES = 384 << 20  # of instructions and exemplars
STUDY_BYTES = 1536 << 20  # of the examples, while learning


class Backbone:
    """With no space, it reads only the instruction and the factors of a row's conditioning."""

    def __init__(self, name: str, folder: Path, precision: str, device: torch.device) -> None:
        self.name, self.folder = name, folder
        layout, weights = read_layout(folder), read_weights(folder)
        with ThreadPoolExecutor(1) as pool:
            hashed = pool.submit(digest, weights)
            self.tokenizer = Tokenizer(folder / "tokenizer.json")
        if self.tokenizer.size > layout.vocab_size:
            raise PenskillError(f"{folder} has a tokenizer with more tokens than its model. Download the model again.")
        self.fingerprints = {"weights": hashed.result(), "tokenizer": self.tokenizer.fingerprint}
        self.llama = Llama(layout, weights, choose_precision(precision, device, self.fingerprints["weights"]), device)
        self.end_token, self.vocabulary_size = self.tokenizer.end, layout.vocab_size
        self.context = min(CONTEXT, layout.max_position_embeddings)
        self.capacity = STATE_BYTES // self.llama.empty_memory(tokens=1).nbytes
        self.reader = Reader(self.llama, SHARED_BYTES)
        self.space: Space | None = None
        self._encode_once = lru_cache(4096)(self.tokenizer.encode)

    def with_space(self, space: Space | None) -> Self:
        """A model that shares this one's weights."""
        model = copy.copy(self)
        model.space = space.to(self.llama.device) if space else None
        model.fingerprints = {name: self.fingerprints[name] for name in ("weights", "tokenizer")}
        model.fingerprints |= {"space": space.fingerprint} if space else {}
        return model

    def studying(self) -> Self:
        """A model that shares this one's weights, and reads each source once however often it is scored."""
        model = copy.copy(self)
        model.reader = Reader(self.llama, STUDY_BYTES, studying=True)
        return model

    @property
    def precision(self) -> str:
        return self.llama.precision

    @property
    def tasks(self) -> list[str]:
        return self.space.tasks if self.space else []

    @property
    def prior(self) -> Prior | None:
        return self.space.prior if self.space else None

    def prompt(self, row: Input, conditioning: Conditioning, *, truncate: bool = False) -> ChatPrompt:
        """An eighth of the context is left for the output. Truncating shortens the source and keeps the question."""
        tokenizer, limit = self.tokenizer, self.context - self.context // 8
        opening = tokenizer.chat.user + conditioning.instruction
        before = opening + ("\n\n" if conditioning.instruction else "")
        after = row.text[len(row.source) :]
        source = row.source[: limit * tokenizer.longest]  # what is longer cannot fit, so it need not be encoded
        while True:
            turn = tokenizer.encode(before + source + after[: limit * tokenizer.longest])
            tokens = (*tokenizer.start, *turn, *tokenizer.close, *tokenizer.header)
            if (excess := len(tokens) - limit) <= 0:
                break
            if not truncate or not source:
                remedy = "Shorten the instruction or the question" if truncate else "Shorten it, or use --truncate"
                raise RowError(f"The input is over this model's {limit:,} tokens. {remedy}.", "too_long")
            source = tokenizer.decode(tokenizer.encode(source)[:-excess]).rstrip("\ufffd")
        shared = len(tokenizer.start) + shared_start(self._encode_once(opening), turn)
        lead, body, truncated = tokens[:shared], tokens[shared : -len(tokenizer.header)], len(source) < len(row.source)
        prompt = ChatPrompt(tokens, truncated=truncated, lead=lead, body=body, capitals=conditioning.capitals)
        return self.showing(prompt, conditioning.exemplars)

    def showing(self, prompt: Any, exemplars: tuple[str, ...]) -> ChatPrompt:
        """The same prompt with these exemplars. Only a space has learnt to read them."""
        texts = map(in_ordinary_case, exemplars) if prompt.capitals else exemplars
        return replace(prompt, exemplars=exemplars, shown=tuple(map(self._shown, texts))) if self.space else prompt

    def encode_target(self, text: str, prompt: Any) -> list[int]:
        room = self.context - len(prompt.tokens)
        text = text[: room * self.tokenizer.longest]
        if prompt.capitals:
            text = in_ordinary_case(text, self.tokenizer.decode(prompt.body))
        tokens = [*self.tokenizer.encode(text), self.end_token]
        if len(tokens) > room:
            raise RowError(f"The target is over the {room:,} tokens that its source leaves. Shorten it.", "too_long")
        return tokens

    def decode(self, tokens: Sequence[int], prompt: Any) -> str:
        text = self.tokenizer.decode(tokens)
        return text.upper() if prompt.capitals else text

    def score(
        self, prompts: Sequence[Any], conditioning: Sequence[Conditioning], targets: Sequence[Sequence[int]]
    ) -> Tensor:
        """Rows whose own factors differ are scored in separate passes."""
        groups: dict[int, list[int]] = {}
        for row, given in enumerate(conditioning):
            groups.setdefault(id(given.factors), []).append(row)
        memories, sigma = self.reader.read(prompts), self.sigma(prompts, conditioning)
        scores = torch.zeros(len(prompts), device=self.llama.device)
        for rows in groups.values():
            own = conditioning[rows[0]].factors
            scores[rows] = log_likelihood(
                self.llama,
                self.tokenizer.header,
                [prompts[row] for row in rows],
                [memories[row] for row in rows],
                [targets[row] for row in rows],
                self.space.basis if self.space else None,
                None if sigma is None else sigma[rows],
                None if own is None else own.to(scores),
            )
        return scores

    def open(self) -> BackboneState:
        basis = self.space.basis if self.space else None
        return BackboneState(self.llama, self.reader, self.tokenizer.header, basis, self.sigma)

    def sigma(self, prompts: Sequence[ChatPrompt], conditioning: Sequence[Conditioning]) -> Tensor | None:
        """Each row's σ [B, sites, R], or None if there is no space."""
        if self.space is None:
            return None
        generalist = self.space.prior.mean[-1]
        z = torch.stack([generalist if given.z is None else given.z.to(generalist) for given in conditioning])
        nearest = [prompt.shown[0] if prompt.shown else () for prompt in prompts]
        rows = zip(self.space.sigma(z, self.averages(nearest)), conditioning, strict=True)
        return torch.stack([sigma if given.sigma is None else sigma + given.sigma.to(sigma) for sigma, given in rows])

    def posterior(
        self, prompts: Sequence[Any], targets: Sequence[Sequence[int]], component: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and log-variance [B, Z] of q(z | example, component).

        The network gives a shift from the component's mean, so the targets train the tasks' means directly.
        """
        if self.space is None:
            raise PenskillError(f"{self.name} has no skill space to infer a skill in. Use the method auto or gradient.")
        example = torch.cat([self.averages([prompt.body for prompt in prompts]), self.averages(targets)], 1)
        shift, log_var = self.space.inference.from_average(example, component := component.to(example.device))
        return self.space.prior.mean[component] + shift, log_var

    def posterior_means(self, prompts: Sequence[Prompt], targets: Sequence[Sequence[int]]) -> Tensor:
        return self.posterior(prompts, targets, torch.full((len(prompts),), len(self.tasks)))[0]

    def summaries(self, prompts: Sequence[Any]) -> Tensor:
        """What `on_read` is given for each prompt [B, L P E]."""
        groups = (self.reader.read(some) for some in batched(prompts, GROUP, strict=False))
        return torch.stack([summary(memories) for group in groups for memories in group])

    def averages(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """The direction [B, D] of each text's average embedding from the vocabulary's. No tokens give zeros."""
        embedding = self.llama.embedding
        tokens, starts = (
            torch.tensor(numbers, dtype=torch.long, device=embedding.device)
            for numbers in ([token for text in texts for token in text], [0, *accumulate(map(len, texts[:-1]))])
        )
        used, tokens = tokens.unique(return_inverse=True)
        sums = functional.embedding_bag(tokens, embedding[used].float() - self._centre, starts, mode="sum")
        return functional.normalize(sums, dim=1) * embedding.shape[1] ** 0.5

    def lora(self, conditioning: Conditioning) -> dict[str, tuple[Tensor, Tensor]]:
        """A skill with no exemplars as plain low-rank updates: A [R, in] and B [out, R] under each module's name."""
        own = torch.zeros(0, sum(self.llama.widths)) if conditioning.factors is None else conditioning.factors.float()
        scales = torch.ones(len(self.llama.widths) // 2, len(own))
        if self.space and (sigma := self.sigma([ChatPrompt((), lead=(), body=())], [conditioning])) is not None:
            own, scales = torch.cat([self.space.basis.cpu(), own]), torch.cat([sigma[0].cpu(), scales], 1)
        updates = {}
        for number, (v, u) in enumerate(split_factors(own, self.llama.widths)):
            layer, site = divmod(number, len(SITES))
            parts = (u * scales[number, :, None]).split(list(self.llama.layout.shapes[site][1]), 1)
            for name, part in zip(SITES[site], parts, strict=True):
                updates[f"model.layers.{layer}.{name}"] = v.clone().contiguous(), part.T.clone().contiguous()
        return updates

    @cached_property
    def _centre(self) -> Tensor:
        return self.llama.embedding[::8].float().mean(0)

    def _shown(self, exemplar: str) -> Tokens:
        tokens = [*self._encode_once(exemplar[: EXEMPLAR_TOKENS * self.tokenizer.longest]), self.end_token]
        return tuple(tokens[:EXEMPLAR_TOKENS])
