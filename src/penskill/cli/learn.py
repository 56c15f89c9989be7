"""`penskill learn`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import penskill
from penskill.cli import console, options
from penskill.cli.paths import check_output
from penskill.errors import PenskillError
from penskill.text.examples import MAX_EXAMPLES, read_examples
from penskill.text.formats.records import read_document
from penskill.text.notices import counted
from penskill.text.tables import check_file
lazy from penskill.models.folder import is_model_folder, read_folder
lazy from penskill.models.precision import choose_device
lazy from penskill.skills.gradient import learn_model


def command(
    examples: Annotated[Path, typer.Argument(help="A CSV, TSV, JSONL, JSON or XLSX file of sources and targets.")],
    output: options.SkillOutput,
    instruction: options.Instruction = None,
    source: options.Source = None,
    target: options.Target = None,
    sheet: options.Sheet = None,
    start: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Add the examples to those of this skill.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, infer, infer++ or gradient.")] = "auto",
    weights_only: Annotated[
        bool, typer.Option("--weights-only", help="Keep the examples out of the skill file.")
    ] = False,
    choices: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,C", help="Every output is one of these. For labels with commas, repeat the option."),
    ] = None,
    schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Every output is JSON that fits this JSON Schema.")
    ] = None,
    free_text: Annotated[
        bool, typer.Option("--free-text", help="Write freely, even if the targets look like labels or JSON.")
    ] = False,
    truncate: options.Truncate = False,
    seed: options.Seed = 0,
    model: options.Model = None,
    precision: options.Precision = "auto",
    device: options.Device = None,
) -> None:
    """Learn a skill from a file of examples.

    On a latent-skill model, --method gradient tunes the whole model, and -o names a new folder for it.

    \b
    Example:
      penskill learn examples.csv -o subject.skill --instruction "Write a subject line."
      penskill learn tickets.xlsx --source product --source body --target category -o category.skill
    """
    check_file(examples)
    tunes = method == "gradient" and _is_latent(model)
    if tunes and (instruction or start or choices or schema):
        raise PenskillError(
            "The Gradient method makes a model. Leave out --instruction, --from, --choices and --schema."
        )
    check_output(output / "model" if tunes else output, examples, start, schema)
    old = penskill.Skill.load(start) if start else None
    columns = options.columns(source, target, old)
    rows = read_examples(examples, sheet=sheet, most=MAX_EXAMPLES, **columns)
    if model and tunes:
        with console.progress("Learning") as advance:
            learn_model(model, rows, output, truncate=truncate, device=str(choose_device(device)), progress=advance)
        console.note(f"Learnt the model {output} from {counted(len(rows), 'example')}. Use it with --model {output}.")
        return
    if choices and len(choices) == 1:
        choices = [choice.strip() for choice in choices[0].split(",")]
    json_schema = read_document(schema) if schema else None
    writer = penskill.load(model, precision=precision, device=device)
    began = time.perf_counter()
    with console.progress("Learning") as advance:
        skill = writer.learn(
            rows,
            instruction=instruction,
            seed=seed,
            method=method,
            weights_only=weights_only,
            start=old,
            columns=rows[0].columns,
            choices=choices,
            schema=json_schema,
            free_text=free_text,
            truncate=truncate,
            progress=advance,
        )
    if target:
        skill = replace(skill, info=skill.info | {"target_column": target})
    skill.save(output)
    console.note(f"Learnt {output} from {counted(len(rows), 'example')} in {time.perf_counter() - began:.1f} s.")
    if skill.examples:
        held = counted(len(skill.examples), "example")
        console.note(f"The file holds its {held}, so share it as you would them. --weights-only leaves them out.")


def _is_latent(model: str | None) -> bool:
    """The kind is spelt out, since importing its module needs sentencepiece, which is an extra."""
    return model is not None and is_model_folder(model) and read_folder(model).kind == "latent-skills"
