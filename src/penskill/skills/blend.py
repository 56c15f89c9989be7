"""Mix skills of one model into a new one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from penskill.errors import PenskillError
from penskill.skills.skill import Skill

MAX_RANK = 64


def blend(skills: Sequence[Skill], weights: Sequence[float] | None = None) -> Skill:
    """z and σ are averaged, and so are the updates that own factors make.

    The instruction and the columns are those of the heaviest skill. Labels or a schema stay only if all agree.
    """
    weights = [1.0] * len(skills) if weights is None else list(weights)
    if not skills or len(weights) != len(skills):
        raise PenskillError(f"There are {len(skills)} skills and {len(weights)} weights. Give one for each skill.")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise PenskillError("Weights are shares: give numbers of 0 or more, and at least one above 0.")
    if other := next((skill for skill in skills if skill.fingerprints != skills[0].fingerprints), None):
        raise PenskillError(
            f"The skills are for different models ({skills[0].model}, {other.model}). Learn both on one."
        )
    parts = [(skill, weight / sum(weights)) for skill, weight in zip(skills, weights, strict=True) if weight]
    heaviest = max(parts, key=lambda part: part[1])[0]
    if len(parts) == 1:
        return heaviest
    # Both of a site's factors are in one row, so the root on each gives the share on their product.
    factors = [skill.factors.float() * share**0.5 for skill, share in parts if skill.factors is not None]
    if sum(map(len, factors)) > MAX_RANK:
        raise PenskillError(f"The blend's own factors would have a rank over {MAX_RANK}. Blend fewer skills.")
    # Exemplars follow the shares too: each skill brings that share of its examples.
    top = max(share for _, share in parts)
    examples = (row for skill, share in parts for row in skill.examples[: round(len(skill.examples) * share / top)])
    pointed = sum(share for skill, share in parts if skill.z is not None)
    agreed = all(skill.shape == heaviest.shape for skill, _ in parts)
    return replace(
        heaviest,
        examples=tuple(dict.fromkeys(examples)),
        shape=heaviest.shape if agreed else None,
        z=_weighted([(skill.z, share / (pointed or 1)) for skill, share in parts]),
        sigma=_weighted([(skill.sigma, share) for skill, share in parts]),
        factors=torch.cat(factors) if factors else None,
        probe=_weighted([(skill.probe, share) for skill, share in parts]) if agreed else None,
        exemplars=max(skill.exemplars for skill, _ in parts),
        longest=max(skill.longest for skill, _ in parts),
        ratio=max(skill.ratio for skill, _ in parts),
        repeats=max(skill.repeats for skill, _ in parts),
        bonus=sum(skill.bonus * share for skill, share in parts),
        info={"method": "blend", "weights": [share for _, share in parts]},
    )


def _weighted(parts: Sequence[tuple[Tensor | None, float]]) -> Tensor | None:
    present = [tensor.float() * share for tensor, share in parts if tensor is not None]
    return torch.stack(present).sum(0) if present else None
