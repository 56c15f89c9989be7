"""Train a skill space for a pretrained backbone, with the first paper's ELBO and the second's exemplars.

One departure: a row's skill is inferred from another row of its episode, not from itself. That is still a lower
bound, and it is how the network is used later. It also leaves z nothing to carry but the task and the style.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import nn

from penskill.errors import PenskillError
from penskill.models import hub
from penskill.models.backbone import Backbone
from penskill.models.folder import read_folder
from penskill.models.latent import active_dimensions, relabel, sample
from penskill.models.loading import load_backbone
from penskill.models.protocol import Conditioning
from penskill.models.space import KIND, Space, load_space
from penskill.training.drills import Drill, make_drills
from penskill.training.episodes import Episodes, Lesson
from penskill.training.job import Loss
from penskill.training.recipe import Recipe, Table
from penskill.training.styles import Style
from penskill.training.tasks import Task

Batch = list[tuple[int, list[Lesson]]]  # each episode, with its task
MISSES = 200
# What validation gives a row: its task's z or the generalist's, its instruction or none, and so many exemplars.
VIEWS = {
    "loss": (True, True, 4),
    "generalist": (False, True, 4),
    "generalist_without_exemplars": (False, True, 0),
    "z_alone": (True, False, 0),
    "generalist_alone": (False, False, 0),
}


class Settings(Table):
    """`weights` multiply how often the named tasks are drawn. `beta` weighs the KL, and rises over `anneal`.

    `generalist` is the share of rows that are relabelled to it, and `zero_shot` the share that get its mean as their z,
    as a row with no skill does. Without `latent`, z is zero: one shared adapter. `drills` join the tasks.
    `precision` is the frozen backbone's. `start` is a space's folder to go on from. `Episodes` explains the last four.
    """

    backbone: str = hub.DEFAULT
    start: str | None = None
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    rank: int = Field(16, ge=1, le=256)
    skill_width: int = Field(64, ge=1, le=4096)
    latent: bool = True
    beta: float = Field(0.02, ge=0)
    anneal: float = Field(0.2, ge=0)
    generalist: float = Field(0.4, ge=0, le=1)
    zero_shot: float = Field(0.2, ge=0, le=1)
    drills: dict[str, Drill] = Field(default_factory=dict)
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    valid_tasks: int = Field(12, ge=1)
    longest: int = Field(320, ge=2)
    restyled: float = Field(0.5, ge=0, le=1)
    unnamed: float = Field(0.25, ge=0, le=1)
    bare: float = Field(0.2, ge=0, le=1)


class Elbo(nn.Module):
    def __init__(self, backbone: Backbone, space: Space, recipe: Recipe) -> None:
        super().__init__()
        self.space, self.model, self.settings = space, backbone.with_space(space), recipe.model
        self._anneal = max(1, recipe.training.span(self.settings.anneal))

    def parameter_groups(self) -> list[dict[str, Any]]:
        space = self.space
        return [
            {"params": [space.basis]},
            {"params": space.f.parameters()},
            # At the factors' rate, nearly all its ReLUs die in the first steps, and z with them.
            {"params": space.inference.parameters(), "rate": 0.07},
            {"params": space.g.parameters(), "rate": 0.1},
            {"params": space.prior.parameters(), "rate": 3.0, "weight_decay": 0.0},
        ]

    def forward(self, batch: Batch, step: int) -> Loss:
        lessons = [lesson for _, episode in batch for lesson in episode]
        guides = [episode[lesson.guide] for _, episode in batch for lesson in episode]
        tasks = torch.tensor([task for task, episode in batch for _ in episode], device=self.model.llama.device)
        component = relabel(tasks, self.space.prior.generalist, self.settings.generalist)
        with torch.autocast(tasks.device.type, enabled=False):  # the backbone keeps its own precision
            mean, log_var = self.model.posterior([g.prompt for g in guides], [g.target for g in guides], component)
            untold = torch.rand(len(mean), 1, device=mean.device) < self.settings.zero_shot
            points = torch.where(untold, self.space.prior.mean[-1], sample(mean, log_var)) * self.settings.latent
            conditioning = [Conditioning(z=z) for z in points]
            scores = self.model.score(
                [each.prompt for each in lessons], conditioning, [each.target for each in lessons]
            )
        kl = self.space.prior.kl(mean, log_var, component).sum(1)
        beta = self.settings.beta * min(1, (step + 1) / self._anneal)
        logs = {"kl": kl.mean().item(), "active_dimensions": active_dimensions(mean), "rows": len(lessons)}
        return Loss(beta * kl.sum() - scores.sum(), sum(len(lesson.target) for lesson in lessons), logs)


@dataclass
class SpaceJob:
    module: Elbo
    recipe: Recipe
    tasks: Sequence[Task]
    episodes: Episodes
    shares: list[float]

    def batch(self, rng: random.Random) -> Batch:
        """`batch_tokens` counts targets' tokens."""
        batch: Batch = []
        tokens = misses = 0
        while tokens < self.recipe.training.batch_tokens:
            (task,) = rng.choices(range(len(self.tasks)), self.shares)
            drawn = self.episodes.draw(self.tasks[task], rng)
            if (misses := 0 if drawn else misses + 1) == MISSES:
                raise self.episodes.too_few()
            batch += [(task, episode) for episode in drawn]
            tokens += sum(len(lesson.target) for episode in drawn for lesson in episode)
        return batch

    def validate(self) -> dict[str, float]:
        """Loss per token on the most drawn tasks, in each of the `VIEWS`."""
        model, means = self.module.model.studying(), self.module.space.prior.mean * self.recipe.model.latent
        sums, tokens = dict.fromkeys(VIEWS, 0.0), 0
        most = sorted(range(len(self.tasks)), key=lambda task: -self.shares[task])[: self.recipe.model.valid_tasks]
        for number, task in ((number, self.tasks[number]) for number in most):
            if len(rows := self.episodes.rows(task.valid, random.Random(number))) < 2:
                continue
            for name, (own, told, shown) in VIEWS.items():
                lessons = self.episodes.lessons(rows, task.instruction if told else "", Style(), shown)
                targets = [lesson.target for lesson in lessons]
                given = [Conditioning(z=means[number if own else -1])] * len(rows)
                with torch.autocast(means.device.type, enabled=False):
                    sums[name] -= model.score([lesson.prompt for lesson in lessons], given, targets).sum().item()
            tokens += sum(map(len, targets))
        return {name: total / tokens for name, total in sums.items() if tokens}

    def save(self, folder: Path) -> None:
        model, name = self.module.model, self.recipe.model.backbone
        settings = self.recipe.to_json()
        settings["data"].pop("folder")  # a path on this machine says nothing to those who get the space
        config = {
            "backbone": str(Path(name).resolve()) if Path(name).is_dir() else name,
            "fingerprints": {part: model.fingerprints[part] for part in ("weights", "tokenizer")},
            "instructions": [task.instruction for task in self.tasks],
            "training": settings,
        }
        self.module.space.save(folder, config)


def make_job(recipe: Recipe, tasks: Sequence[Task], folder: Path, device: torch.device) -> SpaceJob:
    settings: Settings = recipe.model
    tasks = [*tasks, *make_drills(settings.drills, tasks, recipe.seed)]
    names = [task.name for task in tasks]
    if unknown := sorted(settings.weights.keys() - set(names)):
        raise PenskillError(f"model.weights names {', '.join(unknown)}, and the data has no such task. Remove it.")
    shares = [len(t.train) ** (1 / recipe.training.temperature) * settings.weights.get(t.name, 1) for t in tasks]
    if not any(shares):
        raise PenskillError("model.weights leaves no task to draw. Give one a weight above 0.")
    backbone = load_backbone(settings.backbone, settings.precision, str(device))
    space = Space(backbone.llama.widths, names, settings.rank, settings.skill_width)
    with torch.no_grad():
        # z starts small and sharp. If it started as noise, f would learn to ignore it.
        space.prior.mean.mul_(0.02 * settings.latent)
        space.prior.log_var.fill_(-2)
        space.inference.layers[-1].get_parameter("weight").zero_()
        space.inference.layers[-1].get_parameter("bias")[:] = torch.tensor([0, -4]).repeat_interleave(space.skill_width)
        space.g.weight.zero_()
        if settings.start:
            _go_on_from(settings.start, space, backbone)
    if not settings.latent:
        space.prior.mean.requires_grad_(False)
    module = Elbo(backbone, space, recipe)
    shape = settings.model_dump(include={"longest", "restyled", "unnamed", "bare"})
    return SpaceJob(module, recipe, tasks, Episodes(module.model, **shape), shares)


def _go_on_from(folder: str, space: Space, backbone: Backbone) -> None:
    """With the same tasks, start as that space. With others, start as its generalist, under a new prior."""
    stored = read_folder(folder)
    if stored.kind != KIND or stored.config["fingerprints"] != backbone.fingerprints:
        raise PenskillError(f"model.start names {folder}, which is no space for {backbone.name}. Name one that is.")
    old = load_space(stored, backbone.llama.widths)
    if (old.rank, old.skill_width) != (space.rank, space.skill_width):
        raise PenskillError(
            f"To go on from {folder}, set model.rank to {old.rank} and skill_width to {old.skill_width}."
        )
    if old.tasks == space.tasks:
        space.load_state_dict(old.state_dict())
        return
    space.basis.copy_(old.basis)
    space.g.weight.copy_(old.g.weight)
    space.f.weight.copy_(old.f.weight)
    space.f.bias.copy_(old.f(old.prior.mean[-1]))
