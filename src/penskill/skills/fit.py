"""Fit a skill's tiers to its examples by gradient descent, on a frozen backbone."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from penskill.errors import PenskillError
from penskill.models.adaptive import new_factors
from penskill.models.backbone import Backbone
from penskill.models.protocol import Conditioning, Prompt

FEW = 20  # under this many examples, fitting takes too few steps to be sure of a style
STEP_TOKENS = 512  # output tokens in one pass, and
STEP_MEMORY = 4096  # prompt tokens: what is over is done in further passes, so memory does not grow with the batch


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Adam's rates at the start, which fall evenly to 0. A rate of 0 leaves a tier out. z and σ need a space."""

    epochs: int
    batch: int
    factor_rate: float
    z_rate: float = 0.03
    sigma_rate: float = 0.03
    rank: int = 8


def choose_schedule(examples: int, *, in_space: bool, weights_only: bool, labels: bool = False) -> Schedule:
    """With few examples, higher rates were unstable on the `tune` tasks, and z and σ alone fell short."""
    if not in_space:
        epochs = 8 if examples < FEW else 3 if examples <= 500 else 1
        return Schedule(epochs=epochs, batch=4, factor_rate=3e-3)
    if examples < 10 and not weights_only:  # rank 2 did as well as 8, in a quarter of the size
        return Schedule(epochs=6, batch=5, factor_rate=5e-3, rank=2)
    if examples < FEW:
        epochs = 6 if examples < 10 else 4
        # With no exemplars to fall back on, a house style has to be learnt by heart.
        return Schedule(epochs=epochs * (1 + weights_only), batch=5, factor_rate=2e-3)
    epochs = 3 if examples <= 100 else 2 if examples <= 500 else 1
    if labels:  # a row teaches one decision, and its few tokens cost little
        return Schedule(epochs=2 * epochs, batch=8, factor_rate=2e-3)
    return Schedule(epochs=epochs, batch=8, factor_rate=3e-3)


@torch.inference_mode(False)
@torch.enable_grad()
def fit(
    model: Backbone,
    prompts: Sequence[Prompt],
    targets: Sequence[Sequence[int]],
    schedule: Schedule,
    seed: int,
    progress: Callable[[int, int], None] | None = None,
) -> Conditioning:
    """Maximise log p(targets | skill) + log p(z | generalist), starting from the generalist."""
    tiers, space = _start(model, schedule, seed), model.space
    given = _conditioning({name: tier.value for name, tier in tiers.items()})
    sizes = [(len(prompt.tokens), len(target)) for prompt, target in zip(prompts, targets, strict=True)]
    batches = list(_batches(len(sizes), schedule, random.Random(seed)))
    per_row = sum(map(len, targets)) / len(targets)
    for step, batch in enumerate(batches):
        for rows in passes(batch, sizes):
            scores = model.score([prompts[row] for row in rows], [given] * len(rows), [targets[row] for row in rows])
            (-scores.sum() / (per_row * len(batch))).backward()
        if space and given.z is not None:
            (-space.prior.log_prob(given.z, space.prior.generalist) / (per_row * len(targets))).backward()
        for tier in tiers.values():
            tier.step(1 - step / len(batches))
        if progress:
            progress(step + 1, len(batches))
    return _conditioning({name: tier.value.detach() for name, tier in tiers.items()})


class _Tier:
    """A tensor with Adam's state. It calls torch's functional Adam, since the class takes a second to import."""

    def __init__(self, value: Tensor, rate: float) -> None:
        self.value, self._rate = value.requires_grad_(), rate
        self._moments, self._steps = (torch.zeros_like(value), torch.zeros_like(value)), value.new_zeros(())

    @torch.no_grad()
    def step(self, share: float) -> None:
        if self.value.grad is None or not torch.nn.utils.clip_grad_norm_(self.value, 1.0).isfinite():
            raise PenskillError("Learning gave numbers that are not finite. Try again with --precision fp32.")
        first, second = self._moments
        usual: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "fused": True}
        state = [self.value], [self.value.grad], [first], [second]
        adam(*state, [], [self._steps], lr=self._rate * share, amsgrad=False, maximize=False, **usual)
        self.value.grad = None


def _conditioning(tiers: dict[str, Tensor]) -> Conditioning:
    return Conditioning(z=tiers.get("z"), sigma=tiers.get("sigma"), factors=tiers.get("factors"))


def _start(model: Backbone, schedule: Schedule, seed: int) -> dict[str, _Tier]:
    tiers, widths = {}, model.llama.widths
    if model.space:
        tiers["z"] = model.space.prior.mean[-1].clone(), schedule.z_rate
        tiers["sigma"] = torch.zeros(len(widths) // 2, model.space.rank), schedule.sigma_rate
    rng = torch.Generator().manual_seed(seed % 2**63)
    tiers["factors"] = new_factors(schedule.rank, widths, rng), schedule.factor_rate
    return {name: _Tier(tensor.to(model.llama.device), rate) for name, (tensor, rate) in tiers.items() if rate}


def _batches(count: int, schedule: Schedule, rng: random.Random) -> Iterator[list[int]]:
    steps = -(-count // schedule.batch)
    for _ in range(schedule.epochs):
        order = rng.sample(range(count), count)
        yield from (order[step::steps] for step in range(steps))


def passes(batch: Sequence[int], sizes: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """The batch's rows in groups that fit in memory. `sizes` are each row's prompt and target tokens."""
    rows: list[int] = []
    read = written = 0
    for row in batch:
        read, written = read + sizes[row][0], written + sizes[row][1]
        if rows and (read > STEP_MEMORY or written > STEP_TOKENS):
            yield rows
            rows, (read, written) = [], sizes[row]
        rows.append(row)
    yield rows
