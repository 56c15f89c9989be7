"""Options that several commands share. Each command gives the default."""

from pathlib import Path
from typing import Annotated, Any

import typer

import penskill

Model = Annotated[
    str | None,
    typer.Option("--model", envvar="PENSKILL_MODEL", help="Another backbone (hub id or folder), or a trained folder."),
]
Precision = Annotated[str, typer.Option("--precision", help="auto, bf16, fp32 (exact) or int8.")]
Device = Annotated[str | None, typer.Option("--device", help="cpu or cuda. By default, cuda where there is one.")]
Source = Annotated[
    list[str] | None, typer.Option("--source", metavar="COLUMN", help="The input column. Repeat it for several.")
]
Target = Annotated[str | None, typer.Option("--target", metavar="COLUMN", help="The column of wanted outputs.")]
Sheet = Annotated[str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of a workbook to read.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for other programs.")]
Seed = Annotated[int, typer.Option("--seed", help="The same seed gives the same result.")]
Instruction = Annotated[str | None, typer.Option("--instruction", help="What to do with each source, in a sentence.")]
Truncate = Annotated[bool, typer.Option("--truncate", help="Shorten sources that are too long for the model.")]
SkillOutput = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The skill file to write.")]


def columns(source: list[str] | None, target: str | None, skill: penskill.Skill | None) -> dict[str, Any]:
    """For `read_examples`: the columns that were named, and those that the skill was learnt from."""
    learnt = {"remembered": skill.columns, "remembered_target": skill.info.get("target_column")} if skill else {}
    return {"source": source, "target": target, **learnt}
