"""A skill as a PEFT adapter: an activated LoRA, which acts from the assistant's header on as the skill does."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch

from penskill.errors import PenskillError
from penskill.folders import new_folder
from penskill.models import hub
from penskill.models.backbone import Backbone
from penskill.models.protocol import Model
from penskill.skills.learn import METHODS, Progress, learn
from penskill.skills.skill import Skill
from penskill.text.cells import Row, Table
from penskill.text.notices import counted, log
from penskill.text.tables import write_table

COPIED = Path(__file__).parent / "exported"  # the same in every export, so that no user's text lands in code or markup
# A skill knows one turn only, but llama-server tries a template on a conversation before it will use it.
TEMPLATE = """\
{%- for message in messages -%}
  {%- if message['role'] not in ['user', 'assistant'] -%}
    {{- raise_exception('This adapter has its own instruction. Give it one user message.') -}}
  {%- endif -%}
  {{- (USER if message['role'] == 'user' else HEADER) + message['content'] + END -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- HEADER -}}{%- endif -%}
"""


def export(
    model: Model,
    skill: Skill,
    folder: str | os.PathLike[str],
    *,
    with_examples: bool = False,
    progress: Progress | None = None,
) -> Skill:
    """Write the adapter of a skill that was learnt on `model`, and return the weights-only form that it equals."""
    if not isinstance(model, Backbone):
        raise PenskillError(f"{model.name} is no pretrained backbone, so PEFT cannot run it. Share its folder.")
    if with_examples and not skill.examples:
        raise PenskillError("The skill holds no examples to include. Leave out --with-examples.")
    if not skill.tensors and model.space is None:
        raise PenskillError("The skill has no weights to export. Learn it from examples.")
    with new_folder(folder) as scratch:
        form = replace(weights_only(model, skill, progress), probe=None)  # PEFT has no place for one
        _write_adapter(model, form, scratch)
        _write_prompt(model, form, scratch)
        form.save(scratch / "weights-only.skill")
        for name in ("README.md", "run.py"):
            shutil.copyfile(COPIED / name, scratch / name)
        if with_examples:
            _write_examples(skill, scratch / "examples.jsonl")
    if form.shape and form.shape.schema:
        log.warning("PEFT does not keep outputs to the skill's JSON schema. It is in prompt.json, to check them with.")
    return form


def weights_only(model: Model, skill: Skill, progress: Progress | None = None) -> Skill:
    """A skill that was fitted beside its exemplars, or in ordinary case, leans on that. So it is learnt again."""
    if not ((skill.exemplars or skill.capitals) and skill.examples):
        return replace(skill, examples=(), exemplars=0, repeats=0, bonus=0.0)
    log.warning(f"Learning again from {counted(len(skill.examples), 'example')}, so that the weights work alone.")
    draft = replace(skill, z=None, sigma=None, factors=None)
    method = skill.info["method"] if skill.info.get("method") in METHODS else "auto"
    seed, truncate = skill.info.get("seed", 0), bool(skill.info.get("truncate"))
    return learn(model, draft, method=method, seed=seed, weights_only=True, truncate=truncate, progress=progress)


def _write_adapter(model: Backbone, skill: Skill, folder: Path) -> None:
    updates = model.lora(skill.conditioning)
    tensors = {
        f"base_model.model.{module}.lora_{part}.weight": matrix
        for module, pair in updates.items()
        for part, matrix in zip("AB", pair, strict=True)
    }
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    rank = len(next(iter(updates.values()))[0])
    base, revision = _base(model)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({module.rpartition(".")[2] for module in updates}),
        "alora_invocation_tokens": model.tokenizer.header,
        "inference_mode": True,
    }
    _write_json(folder / "adapter_config.json", config)


def _base(model: Backbone) -> tuple[str, str | None]:
    """The backbone's folder, or its hub id and revision."""
    name = model.space.config["backbone"] if model.space else model.name
    if (path := Path(name).expanduser()).is_dir():
        return str(path.resolve()), None
    repository, _, revision = name.partition("@")
    return repository, revision or (hub.REVISION if repository == hub.DEFAULT else None)


def _write_prompt(model: Backbone, skill: Skill, folder: Path) -> None:
    """The prompt twice: as tokens for run.py, and as a chat template for tools that take one."""
    tokenizer, chat = model.tokenizer, model.tokenizer.chat
    prefix = chat.user + (f"{skill.instruction}\n\n" if skill.instruction else "")
    prompt = {
        "instruction": skill.instruction,
        "columns": skill.columns,
        "choices": skill.shape.choices if skill.shape else [],
        "schema": skill.shape.schema if skill.shape else None,
        "start_tokens": tokenizer.start,
        "prefix": prefix,
        "closing_tokens": [*tokenizer.close, *tokenizer.header],
        "longest_target": skill.longest,
    }
    _write_json(folder / "prompt.json", prompt)
    literals = {"USER": "".join(chat.start) + prefix, "END": chat.end + chat.gap, "HEADER": "".join(chat.header)}
    # Jinja reads JSON's escapes, but for surrogate pairs.
    names = (f"{{%- set {name} = {json.dumps(text, ensure_ascii=False)} -%}}\n" for name, text in literals.items())
    template = "".join(names) + TEMPLATE
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    shutil.copyfile(model.folder / "tokenizer.json", folder / "tokenizer.json")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": chat.end, "pad_token": chat.end}
    _write_json(folder / "tokenizer_config.json", config | {"padding_side": "left"})


def _write_examples(skill: Skill, path: Path) -> None:
    names = [
        name for name in ("source", "question", "exemplar", "target") if any(vars(e)[name] for e in skill.examples)
    ]
    rows = [Row({name: vars(example)[name] for name in names}, line) for line, example in enumerate(skill.examples, 1)]
    write_table(path, Table(path.name, rows.__iter__, {name: name for name in names}))


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
