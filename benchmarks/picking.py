"""Arms that keep the first five examples and pick the rest from unlabelled rows, to set beside a random draw."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.arms import Arm, Trial, ours
from benchmarks.results import Record
from penskill import Writer
from penskill.text.rows import Example, Input

GIVEN = 5
POOL = 200

# A row's worth, from the rows' likeness to each other [N, N] and to the nearest example so far [N], and doubt [N].
Worth = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def unsure(alike: np.ndarray, covered: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    return doubt * (1 - covered)


def typical(alike: np.ndarray, covered: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """How much nearer to an example the rows would come."""
    return np.maximum(alike - covered, 0).sum(1)


def both(alike: np.ndarray, covered: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    return np.maximum(alike - covered, 0) @ doubt


def picked(trial: Trial, worth: Worth) -> Record:
    given = list(trial.examples[:GIVEN])
    others = list({row.text: row for row in trial.pool if row not in given}.values())
    pool = random.Random(f"pool {trial.seed}").sample(others, min(POOL, len(others)))
    vectors = _vectors(trial, given + pool)
    alike = vectors[GIVEN:] @ vectors[GIVEN:].T
    covered = (vectors[GIVEN:] @ vectors[:GIVEN].T).max(1)
    doubt = np.ones(len(pool)) if worth is typical else _doubt(trial, given, pool)
    for _ in trial.examples[GIVEN:]:
        best = int(worth(alike, covered, doubt).argmax())
        given.append(pool[best])
        covered = np.maximum(covered, alike[best])
    return ours(replace(trial, examples=given)) | {"examples": [[row.text, row.target] for row in given]}


def _vectors(trial: Trial, rows: Sequence[Example]) -> np.ndarray:
    """Of unit length: each source's average embedding, from the average of them all."""
    averages = trial.model.averages([trial.model.tokenizer.encode(row.text) for row in rows]).cpu().numpy()
    averages -= averages.mean(0)
    return averages / np.linalg.norm(averages, axis=1, keepdims=True)


def _doubt(trial: Trial, given: Sequence[Example], pool: Sequence[Example]) -> np.ndarray:
    """Each row's rank from the surest, as a share."""
    writer = Writer(trial.model)
    skill = writer.learn(given, instruction=trial.instruction, seed=trial.seed)
    outputs = writer.generate([Input(row.source, question=row.question) for row in pool], skill)
    return (1 + np.argsort(np.argsort([-output.confidence for output in outputs]))) / len(pool)


PICKERS = {f"pick-{worth.__name__}": Arm(partial(picked, worth=worth), ours=True) for worth in (unsure, typical, both)}
