"""The systems whose quality is compared. Each learns from the same examples and writes for the same rows."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from benchmarks.results import Record, timed
from penskill import Skill, Writer
from penskill.evaluation.structured import classify
from penskill.models.backbone import SHARED_BYTES, Backbone
from penskill.models.reading import Reader
from penskill.text.rows import Example, Input

SHOTS = 5
SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Trial:
    model: Backbone
    instruction: str
    examples: Sequence[Example]
    rows: Sequence[Input]
    seed: int
    pool: Sequence[Example] = ()  # the task's training rows, for an arm that picks its own examples


@dataclass(frozen=True)
class Arm:
    """`examples` is the only count that it takes, if it has one."""

    run: Callable[[Trial], Record]
    ours: bool = False
    examples: int | None = None
    labels_only: bool = False


def clock() -> float:
    """On one thread, CPU time, which other work on the machine does not add to."""
    return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()


def ours(trial: Trial, change: Callable[[Skill], Skill] = lambda skill: skill, **options: Any) -> Record:
    model = copy.copy(trial.model)
    model.reader = Reader(model.llama, SHARED_BYTES)  # nothing is read yet
    writer = Writer(model)
    learn = partial(writer.learn, trial.examples, instruction=trial.instruction, seed=trial.seed, **options)
    skill, learning = timed(learn, clock=clock) if trial.examples else (writer.zero_shot(trial.instruction), 0.0)
    outputs, writing = timed(writer.generate, trial.rows, change(skill), clock=clock)
    return {
        "texts": [output.text for output in outputs],
        "finished": [output.finish_reason == "stop" for output in outputs],
        "confidence": [output.confidence for output in outputs],
        "bytes": skill.describe()["weight_bytes"],
        "learn": learning,
        "write": writing,
    }


def transformers(trial: Trial, *, lora: bool) -> Record:
    from benchmarks.hugging_face import Peer, Prompter, peer_precision

    folder, device = trial.model.folder, str(trial.model.llama.device)
    prompter = Prompter(folder, trial.instruction, () if lora else trial.examples)
    peer = Peer(folder, peer_precision(device), prompter, device)
    learning = timed(peer.learn, trial.examples, trial.seed, clock=clock)[1] if lora else 0.0
    limit = 2 * max(len(prompter.target(row)) for row in trial.examples) + 6
    written, writing = timed(peer.write, trial.rows, limit, clock=clock)
    return {
        "texts": [prompter.tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in written],
        "finished": [prompter.end in tokens for tokens in written],
        "learn": learning,
        "write": writing,
    }


def tf_idf(trial: Trial) -> Record:
    sources, labels = [row.text for row in trial.examples], [row.target for row in trial.examples]
    return {"texts": classify(sources, labels, [row.text for row in trial.rows])}


def setfit(trial: Trial) -> Record:
    """With the settings of SetFit's paper: 20 positive and 20 negative pairs for each example, and one epoch."""
    from tempfile import TemporaryDirectory

    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(SENTENCES, device="cpu")
    data = Dataset.from_list([{"text": row.text, "label": row.target} for row in trial.examples])
    with TemporaryDirectory() as scratch:
        settings = TrainingArguments(scratch, num_iterations=20, seed=trial.seed, save_strategy="no", report_to="none")
        learning = timed(Trainer(model, settings, train_dataset=data).train, clock=clock)[1]
    labels, writing = timed(model.predict, [row.text for row in trial.rows], clock=clock)
    return {"texts": list(map(str, labels)), "learn": learning, "write": writing}


ARMS = {
    "penskill": Arm(ours, ours=True),
    "weights-only": Arm(partial(ours, weights_only=True), ours=True),
    "free-text": Arm(partial(ours, free_text=True), ours=True),
    **{method: Arm(partial(ours, method=method), ours=True) for method in ("infer", "infer++", "gradient")},
    "generalist": Arm(ours, ours=True, examples=0),
    "lora": Arm(partial(transformers, lora=True)),
    "prompting": Arm(partial(transformers, lora=False), examples=SHOTS),
    "tf-idf": Arm(tf_idf, labels_only=True),
    "setfit": Arm(setfit, labels_only=True),
}
