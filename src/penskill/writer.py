"""The public object: a loaded model that learns skills and writes with them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any, cast

from penskill.decoding import scheduler
from penskill.decoding.borrowing import Unused, words
from penskill.decoding.choices import Choices
from penskill.decoding.constraints import Constraints
from penskill.decoding.options import Options
from penskill.decoding.output import Output
from penskill.decoding.request import Request
from penskill.decoding.shapes import choose_shape
from penskill.errors import PenskillError, RowError
from penskill.models.backbone import Backbone
from penskill.models.latent import LatentModel, nearest_tasks
from penskill.models.loading import load_model
from penskill.models.protocol import Conditioning, Model
from penskill.models.reading import ChatPrompt
from penskill.skills.learn import learn, source_length
from penskill.skills.probe import consulting
from penskill.skills.skill import Skill
from penskill.text.columns import as_names
from penskill.text.examples import as_examples, as_input, each_row
from penskill.text.facts import unsupported
from penskill.text.notices import log
from penskill.text.rows import Input

UNTAUGHT_TOKENS = 128  # the least length limit where no example tells the length


def load(model: str | os.PathLike[str] | None = None, *, precision: str = "auto", device: str | None = None) -> Writer:
    """`model` is a hub id, a backbone's folder or a folder made by `train`. By default, PENSKILL_MODEL or SmolLM2."""
    return Writer(load_model(model, precision, device))


class Writer:
    """Nothing in it changes as it is used, so threads may share it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._constraints, self._sizes = Constraints(model), _sizes(model)

    def learn(
        self,
        examples: Any,
        *,
        instruction: str | None = None,
        seed: int = 0,
        method: str = "auto",
        weights_only: bool = False,
        start: Skill | None = None,
        columns: str | Sequence[str] = (),
        choices: Sequence[str] | None = None,
        schema: dict[str, Any] | None = None,
        free_text: bool = False,
        truncate: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Skill:
        """Learn from (source, target) pairs, mappings, Examples, a pandas frame or a datasets.Dataset.

        With `start`, it learns afresh from that skill's examples and these, keeping the settings that are not given.
        """
        if not isinstance(seed, int) or not isinstance(instruction, str | None):
            raise PenskillError("The seed must be a whole number, and the instruction a text.")
        columns = as_names(columns) or (start.columns if start else ())
        rows = as_examples(examples, columns)
        asked: dict[str, Any] = {"choices": choices, "schema": schema, "free_text": free_text}
        if start:
            if not start.examples:
                raise PenskillError("That skill holds no examples to add to. Learn again from all the examples.")
            new = set(rows)
            rows = [*(row for row in start.examples if row not in new), *rows]
            instruction = start.instruction if instruction is None else instruction
            truncate = truncate or bool(start.info.get("truncate"))
            if choices is None and schema is None and not free_text:
                asked = _shape_asked_of(start)
        draft = self._skill(
            instruction=instruction or "",
            examples=tuple(rows),
            columns=columns or rows[-1].columns,
            shape=choose_shape(rows, **asked),
        )
        if draft.shape:
            self._constraints.get(draft.shape)  # a shape that this model cannot keep to is refused before the work
        options: dict[str, Any] = {"method": method, "seed": seed, "weights_only": weights_only, "truncate": truncate}
        skill = learn(self.model, draft, **options, progress=progress)
        info = skill.info | {"shape_given": any(asked.values())}
        if start and "target_column" in start.info:
            info["target_column"] = start.info["target_column"]
        if skill.z is not None:
            info["nearest_tasks"] = [task for task, _ in nearest_tasks(self.model, skill.z)]
        return replace(skill, info=info)

    def generate(
        self,
        texts: Any,
        skill: Skill | Sequence[Skill | None] | None = None,
        *,
        max_tokens: int | None = None,
        min_tokens: int = Options.min_tokens,
        beams: int = Options.beams,
        n: int = Options.n,
        temperature: float = Options.temperature,
        top_p: float = Options.top_p,
        seed: int | None = Options.seed,
        stop: str | Sequence[str] = (),
        truncate: bool = False,
    ) -> list[Output]:
        """One output for each text or mapping, with one skill or one each. See `Options` for the rest.

        A row that cannot be done raises PenskillError before anything is written. `stream` keeps its place instead.
        """
        options = Options(
            max_tokens=max_tokens,
            min_tokens=min_tokens,
            beams=beams,
            n=n,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            stop=stop,  # type: ignore[arg-type]
            truncate=truncate,
        )
        values = list(each_row(texts))
        skills: list[Any] = list(skill) if isinstance(skill, list | tuple) else [skill] * len(values)
        if len(skills) != len(values):
            raise PenskillError(f"There are {len(values)} inputs and {len(skills)} skills. Give one, or one each.")
        work, requests = [], []
        for number, (value, each) in enumerate(zip(values, skills, strict=True), 1):
            self.check(each)
            row = as_input(value, each.columns if each else (), f"input {number}")
            try:
                requests.append(self.request(row, each, options))
            except RowError as error:
                raise RowError(f"{row.place}: {error}", error.cause) from error
            work.append((row, each))
        outputs = scheduler.run(self.model, requests)
        return [self.flagged(output, *given) for output, given in zip(outputs, work, strict=True)]

    def stream(self, work: Iterable[tuple[Input, Skill | None]], options: Options | None = None) -> Iterator[Output]:
        """The outputs in order, reading only a few batches ahead. A row that cannot be done keeps its place."""
        return scheduler.in_order(self.as_finished(enumerate(work), options or Options()))

    def as_finished(
        self, work: Iterable[tuple[int, tuple[Input, Skill | None]]], options: Options
    ) -> Iterator[tuple[int, Output]]:
        """Numbered rows' outputs, each as soon as it is done."""

        def request(row: Input, skill: Skill | None) -> Request | Output:
            try:
                return self.request(row, skill, options)
            except RowError as error:
                return Output.refused(error)

        requests = (((number, given), request(*given)) for number, given in work)
        for (number, given), output in scheduler.as_finished(self.model, requests):
            yield number, self.flagged(output, *given)

    def request(
        self, row: Input, skill: Skill | None, options: Options, on_text: Callable[[str], None] | None = None
    ) -> Request:
        """One row's order to a scheduler. Raises RowError if the row cannot be done."""
        self.check(skill)
        if not row.text.strip():
            raise RowError("The input is empty. Give a text to write for.", "empty")
        exemplars = skill.exemplars_for(row) if skill else (row.exemplar,) if row.exemplar else ()
        conditioning = replace(skill.conditioning if skill else Conditioning(), exemplars=exemplars)
        prompt = self.model.prompt(row, conditioning, truncate=options.truncate)
        if row.exemplar and not prompt.exemplars:
            _say_exemplars_are_unused(self.model.name)
        constraint = self._constraints.get(skill.shape) if skill and skill.shape else None
        if skill and skill.probe is not None and isinstance(constraint, Choices):
            constraint, conditioning = consulting(skill.probe, constraint, conditioning)
        source, room = source_length(prompt), self.model.context - len(prompt.tokens)
        fitted = max(UNTAUGHT_TOKENS, 2 * source)
        if skill and skill.longest:
            fitted = 2 * max(skill.longest, round(skill.ratio * source)) + 8
        limit = options.max_tokens or max(fitted, options.min_tokens, constraint.steps if constraint else 0)
        if options.min_tokens > room:
            raise RowError(f"The input leaves room for {room} tokens. Shorten it, or lower min_tokens.", "too_long")
        options = replace(options, max_tokens=min(limit, room))
        unused = None
        if skill and skill.bonus and not constraint and isinstance(self.model, Backbone):
            unused = Unused(words(cast(ChatPrompt, prompt).body, self.model.tokenizer.spellings), skill.bonus)
        return Request(prompt, conditioning, options, constraint, on_text, skill.repeats if skill else 0, unused)

    def flagged(self, output: Output, row: Input, skill: Skill | None) -> Output:
        """The output, with the numbers and identifiers that nothing supports, and less sure if it repeats itself."""
        if skill and skill.shape and skill.shape.choices:
            return output
        known = f"{row.text}\n{skill.instruction}" if skill else row.text
        return replace(
            output,
            confidence=output.confidence * _unrepeated(output.text),
            flags=unsupported(output.text, known, skill.examples if skill else ()),
            alternatives=tuple(self.flagged(other, row, skill) for other in output.alternatives),
        )

    def check(self, skill: Any) -> None:
        """Raises PenskillError unless this is None or a skill that was learnt on this model."""
        if skill is None:
            return
        if not isinstance(skill, Skill):
            raise PenskillError(f"Got a {type(skill).__name__} as the skill. Give a Skill, such as Skill.load(path).")
        theirs, ours = skill.fingerprints, self.model.fingerprints
        if theirs != ours:
            part = next(part for part in (*ours, *theirs) if theirs.get(part) != ours.get(part))
            raise PenskillError(
                f"The skill was learnt on {skill.model} ({part} {theirs.get(part, 'none')[:12]}), and this is "
                f"{self.model.name} ({part} {ours.get(part, 'none')[:12]}). Use that model, or learn the skill again."
            )
        shapes = {name: tensor.shape[name in ("factors", "probe") :] for name, tensor in skill.tensors.items()}
        if not shapes.items() <= self._sizes.items():
            raise PenskillError(f"The skill's weights do not fit {self.model.name}. Learn it again.")

    def task(self, name: str) -> Skill:
        """The skill of one of the model's training tasks: the mean of its component."""
        model = self.model
        if not isinstance(model, LatentModel) or not model.tasks:
            raise PenskillError(f"{model.name} has no training tasks. Use a skill or an instruction.")
        if name not in model.tasks:
            near = ", ".join(get_close_matches(name, model.tasks, 5, 0))
            raise PenskillError(f'{model.name} has no task "{name}". The nearest names are {near}.')
        number = model.tasks.index(name)
        instruction = model.space.config["instructions"][number] if isinstance(model, Backbone) and model.space else ""
        return self._skill(instruction=instruction, z=model.prior.mean[number], info={"method": "task", "task": name})

    def zero_shot(self, instruction: str) -> Skill:
        """The generalist, with an instruction."""
        return self._skill(instruction=instruction, info={"method": "zero-shot"})

    def describe(self) -> dict[str, Any]:
        model = self.model
        return {
            "model": model.name,
            "kind": type(model).__name__,
            "precision": getattr(model, "precision", "fp32"),
            "context": model.context,
            "tasks": list(getattr(model, "tasks", ())),
            **getattr(model, "facts", {}),
            "fingerprints": model.fingerprints,
        }

    def _skill(self, **fields: Any) -> Skill:
        if fields["instruction"] and not isinstance(self.model, Backbone):
            raise PenskillError(f"{self.model.name} was not trained to read an instruction. Leave it out.")
        return Skill(model=self.model.name, fingerprints=self.model.fingerprints, **fields)


def _unrepeated(text: str) -> float:
    """The share of a text's runs of three words that are new. A model is at its surest inside a loop."""
    words = text.split()
    runs = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(runs)) / len(runs) if runs else 1.0


@cache
def _say_exemplars_are_unused(model: str) -> None:
    log.warning(f"{model} was not trained to follow exemplars, so the rows' exemplars are not used.")


def _shape_asked_of(skill: Skill) -> dict[str, Any]:
    """What was given is kept. What was inferred is inferred again, since new examples may bring a new label."""
    if not skill.info.get("shape_given"):
        return {}
    if skill.shape is None:
        return {"free_text": True}
    return {"choices": skill.shape.choices or None, "schema": skill.shape.schema}


def _sizes(model: Any) -> dict[str, tuple[int, ...]]:
    """The shape of each tier that the model takes. Those of own factors and a probe leave out their rows."""
    sizes = {"z": tuple(model.prior.mean.shape[1:])} if getattr(model, "prior", None) else {}
    if isinstance(model, Backbone):
        sizes["factors"] = (sum(model.llama.widths),)
        sizes["probe"] = (len(model.llama.layers) * model.llama.pairs * model.llama.head_width + 1,)
        sizes |= {"sigma": (len(model.llama.widths) // 2, model.space.rank)} if model.space else {}
    return sizes
