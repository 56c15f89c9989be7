"""From examples to a skill, by any of the methods."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from penskill.decoding.borrowing import choose_bonus
from penskill.decoding.loops import most_repeats
from penskill.errors import PenskillError, RowError
from penskill.models.backbone import Backbone
from penskill.models.latent import LatentModel
from penskill.models.protocol import Conditioning, Model, Prompt
from penskill.skills.fit import FEW, choose_schedule, fit, passes
from penskill.skills.inference import infer, infer_plus, infer_together
from penskill.skills.probe import fit_probe
from penskill.skills.skill import Skill
from penskill.text.capitals import written_in_capitals
from penskill.text.examples import MAX_EXAMPLES
from penskill.text.notices import Places, counted, log
from penskill.text.rows import Example

Progress = Callable[[int, int], None]

METHODS = ("auto", "infer", "infer++", "gradient")
EXEMPLARS = 4
# Exemplars give a house style at once, but they draw attention from the source. Unless they save this many nats an
# example, a skill writes better without them. With examples enough to fit a style, they must save so many a token too.
EXAMPLE_GAIN, TOKEN_GAIN = 5.0, 0.5
PROBED = 8  # examples on which that is measured
BACKBONE_STEPS = 8  # of Infer++, each of which is a pass over all the examples


def learn(
    model: Model,
    draft: Skill,
    *,
    method: str,
    seed: int,
    weights_only: bool,
    truncate: bool,
    progress: Progress | None = None,
) -> Skill:
    """`draft` has the examples, the instruction, the columns and the shape. The rest is learnt."""
    if method not in METHODS:
        raise PenskillError(f'The method is "{method}". Use one of {", ".join(METHODS)}.')
    if not isinstance(model, LatentModel):
        raise PenskillError(f"{model.name} takes its style from exemplars, and learns no skills. Use `train`.")
    if len(draft.examples) > MAX_EXAMPLES:
        raise PenskillError(f"There are {len(draft.examples):,} examples. Give at most {MAX_EXAMPLES:,}.")
    backbone = model.studying() if isinstance(model, Backbone) else None
    choices = draft.shape.choices if draft.shape else ()
    # With examples enough to fit labels, a skill that is shown its neighbours' learns to copy them and not to read.
    bare = weights_only or (method == "auto" and choices and len(draft.examples) >= FEW)
    capitals = bool(backbone) and not weights_only and not draft.shape and written_in_capitals(draft.examples)
    draft = replace(draft, exemplars=EXEMPLARS if backbone and backbone.space and not bare else 0, capitals=capitals)
    prompts, targets = encode(model, draft, draft.examples, truncate=truncate, progress=progress)
    given = [draft.conditioning] * len(prompts)
    if method == "infer":
        found = Conditioning(z=infer(model, prompts, given, targets))
    elif backbone is None:
        if method == "gradient":
            raise PenskillError("For this model, the Gradient method makes a new model. Use `penskill learn`.")
        refine = infer_plus if method == "infer++" else infer_together
        found = Conditioning(z=refine(model, prompts, given, targets, progress=progress))
    elif method == "infer++":
        # A restart takes a pass for each training task, which here would cost more than the climb.
        z = infer_plus(backbone, prompts, given, targets, steps=BACKBONE_STEPS, restart=False, progress=progress)
        found = Conditioning(z=z)
    else:
        if method == "auto" and draft.exemplars and not _exemplars_help(backbone, prompts, targets):
            draft, prompts = replace(draft, exemplars=0), [backbone.showing(prompt, ()) for prompt in prompts]
        schedule = choose_schedule(
            len(prompts), in_space=bool(backbone.space), weights_only=weights_only, labels=bool(choices)
        )
        found = fit(backbone, prompts, targets, schedule, seed, progress)
    repeats, bonus = _steering(backbone, prompts, targets) if backbone and not weights_only else (0, 0.0)
    probe = None
    if method == "auto" and backbone and choices:
        probe = fit_probe(backbone, prompts, [example.target for example in draft.examples], choices)
    return replace(
        draft,
        examples=() if weights_only else draft.examples,
        z=found.z,
        sigma=found.sigma,
        factors=found.factors,
        probe=probe,
        longest=max(map(len, targets)),
        ratio=sum(map(len, targets)) / sum(map(source_length, prompts)),
        repeats=repeats,
        bonus=bonus,
        info={"method": method, "seed": seed, "learnt_from": len(prompts), "truncate": truncate},
    )


def _steering(model: Backbone, prompts: Sequence[Any], targets: Sequence[Sequence[int]]) -> tuple[int, float]:
    bonus = choose_bonus((prompt.body for prompt in prompts), targets, model.tokenizer.spellings)
    return most_repeats(targets), bonus


@torch.no_grad()
def _exemplars_help(model: Backbone, prompts: Sequence[Prompt], targets: Sequence[Sequence[int]]) -> bool:
    """Judged by the log-probability that they add to the examples' targets, before any fitting."""
    rows = range(0, len(prompts), -(-len(prompts) // PROBED))
    gain = 0.0
    for some in passes(rows, [(2 * len(p.tokens), 2 * len(t)) for p, t in zip(prompts, targets, strict=True)]):
        both = [prompts[row] for row in some] + [model.showing(prompts[row], ()) for row in some]
        shown, bare = model.score(both, [Conditioning()] * len(both), [targets[row] for row in some] * 2).chunk(2)
        gain += (shown - bare).sum().item()
    tokens = sum(len(targets[row]) for row in rows)
    return gain >= EXAMPLE_GAIN * len(rows) and (len(prompts) < FEW or gain >= TOKEN_GAIN * tokens)


def source_length(prompt: Prompt) -> int:
    """A prompt's tokens, without its instruction."""
    return max(1, len(getattr(prompt, "body", prompt.tokens)))


def encode(
    model: Model, skill: Skill | None, examples: Sequence[Example], *, truncate: bool, progress: Progress | None = None
) -> tuple[list[Prompt], list[list[int]]]:
    """The examples' prompts and targets. No example is shown a target that has its own source."""
    prompts, targets, cut = [], [], Places()
    given = skill.conditioning if skill else Conditioning()
    for number, example in enumerate(_reporting(examples, progress), 1):
        place = example.place or f"example {number}"
        try:
            prompts.append(model.prompt(example, given, truncate=truncate))
            targets.append(model.encode_target(example.target, prompts[-1]))
            if example.exemplar:
                model.prompt(example, replace(given, exemplars=(example.exemplar,)), truncate=truncate)
        except RowError as error:
            raise PenskillError(f"{place}: {error}") from error
        if prompts[-1].truncated:
            cut.add(place)
    if cut.count:
        log.warning(f"Shortened the source of {counted(cut.count, 'example')}: {cut}.")
    # Exemplars come last, so that a target that cannot be encoded is named by its own place.
    if skill and skill.exemplars and isinstance(model, Backbone):
        for at, example in enumerate(_reporting(examples, progress)):
            prompts[at] = model.showing(prompts[at], skill.exemplars_for(example, exclude_same=True))
    return prompts, targets


def _reporting(examples: Sequence[Example], progress: Progress | None) -> Iterator[Example]:
    """No step is done yet, but a caller may want to cancel, or to do other work."""
    for number, example in enumerate(examples, 1):
        if progress and number % 100 == 0:
            progress(0, 1)
        yield example
