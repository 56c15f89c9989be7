"""`penskill evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import penskill
from penskill.cli import console, options
from penskill.cli.report import show_scores, show_worst
from penskill.decoding.options import Options
from penskill.errors import PenskillError
from penskill.text.examples import read_examples
lazy from penskill.evaluation.evaluate import FOLDS, cross_validate, evaluate
lazy from penskill.models.latent import LatentModel


def command(
    file: Annotated[Path, typer.Argument(help="Test rows with targets or, with no skill, the examples.")],
    skill: Annotated[Path | None, typer.Option(metavar="FILE", help="The skill to test.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Test the skill of a training task.")] = None,
    examples: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The skill's examples, for the baselines, if it holds none.")
    ] = None,
    instruction: options.Instruction = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds of cross-validation. By default, 5.")] = None,
    weights_only: Annotated[bool, typer.Option("--weights-only", help="Cross-validate such a skill.")] = False,
    free_text: Annotated[bool, typer.Option("--free-text", help="Cross-validate a skill that writes freely.")] = False,
    source: options.Source = None,
    target: options.Target = None,
    sheet: options.Sheet = None,
    as_json: options.Json = False,
    max_tokens: Annotated[int | None, typer.Option(help="As for generate.")] = None,
    beams: Annotated[int, typer.Option(help="As for generate.")] = Options.beams,
    truncate: options.Truncate = False,
    seed: options.Seed = 0,
    model: options.Model = None,
    precision: options.Precision = "auto",
    device: options.Device = None,
) -> None:
    """Score a skill beside simple baselines, and show its worst rows.

    With no skill, it cross-validates: each example is written by a skill that was learnt without it.

    \b
    Example:
      penskill evaluate test.csv --skill subject.skill
      penskill evaluate examples.csv --instruction "Write a subject line."
    """
    settings = Options(max_tokens=max_tokens, beams=beams, truncate=truncate)
    if skill and task is not None:
        raise PenskillError("Give only one of --skill and --task.")
    chosen = penskill.Skill.load(skill) if skill else None
    columns = options.columns(source, target, chosen)
    rows = read_examples(file, sheet=sheet, **columns)
    known = read_examples(examples, **columns) if examples else ()

    writer = penskill.load(model, precision=precision, device=device)
    chosen = writer.task(task) if task is not None else chosen
    learning = chosen is None and isinstance(writer.model, LatentModel)
    if learning and examples:
        raise PenskillError("--examples goes with --skill. To cross-validate, give the examples as the only file.")
    if not learning and (instruction is not None or folds or weights_only or free_text):
        raise PenskillError(
            "--instruction, --folds, --weights-only and --free-text are for cross-validation, and nothing is learnt "
            "here. Leave them out."
        )
    with console.progress("Cross-validating" if learning else "Evaluating") as advance:
        if learning:
            report = cross_validate(
                writer,
                rows,
                settings,
                folds=folds or FOLDS,
                instruction=instruction,
                weights_only=weights_only,
                free_text=free_text,
                seed=seed,
                progress=advance,
            )
        else:
            report = evaluate(writer, rows, chosen, settings, examples=known, progress=advance)
    if as_json:
        console.result(json.dumps(report.to_json()))
    else:
        show_scores(report, "held-out skills" if learning else "skill" if chosen else "model")
        show_worst(report)
        console.result(f"\n{report.signature}")
