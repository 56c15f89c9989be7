"""A second opinion on labels: ridge regression on what the backbone made of the source.

Fitting a few labels by gradient is noisy, and this has one solution. It reads what a row holds anyway, so it adds no
pass.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from penskill.decoding.choices import Choices
from penskill.models.backbone import Backbone
from penskill.models.protocol import Conditioning, Prompt
from penskill.training.tasks import spread

MOST_LABELS = 256  # each takes 12 KB
MOST_EXAMPLES = 1000  # the time to solve grows with their cube
RIDGE = 0.1
STRENGTHS = torch.arange(0, 16.5, 0.5, dtype=torch.float64)


@torch.no_grad()
def fit_probe(
    model: Backbone, prompts: Sequence[Prompt], labels: Sequence[str], choices: Sequence[str]
) -> Tensor | None:
    """Each choice's weights and bias [K, D + 1]. Their strength is that which best predicts each example from the rest.

    None if that is no better than having no opinion.
    """
    if len(choices) > MOST_LABELS:
        return None
    prompts, labels = spread(prompts, MOST_EXAMPLES), spread(labels, MOST_EXAMPLES)
    summaries = model.summaries(prompts).cpu().double()
    centre, spreads = summaries.mean(0), summaries.std(0, correction=0)
    scales = (spreads + 0.01 * spreads.mean() + 1e-4) * len(centre) ** 0.5
    features, wanted = (summaries - centre) / scales, torch.tensor([choices.index(label) for label in labels])
    marks = functional.one_hot(wanted, len(choices)).double()
    inverse = torch.linalg.inv(features @ features.T + 1 + RIDGE * torch.eye(len(features)))  # the 1 gives a bias
    shares = inverse @ marks
    left_out = marks - shares / inverse.diag()[:, None]
    strength = min(STRENGTHS, key=lambda strength: functional.cross_entropy(strength * left_out, wanted).item())
    if not strength:
        return None
    weights = (strength * shares.T @ features / scales).half().double()  # rounded first, for the bias to make up for
    return torch.cat([weights, (strength * shares.sum(0) - weights @ centre)[:, None]], 1)


def consulting(probe: Tensor, choices: Choices, conditioning: Conditioning) -> tuple[Choices, Conditioning]:
    """One row's own copies, linked so that the probe votes once the row's source is read."""
    choices = copy.copy(choices)

    def vote(summary: Tensor) -> None:
        choices.votes = (probe.float() @ functional.pad(summary.cpu(), (0, 1), value=1)).numpy()

    return choices, replace(conditioning, on_read=vote)
