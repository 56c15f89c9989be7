"""The tasks of a training run, and how they are mixed.

A tasks folder has a sub-folder for each task, with `train` and `valid` files, and may have a `catalog.json`.
A sub-folder with a `catalog.json` and a `rows.jsonl.gz` is a pack of tasks.
"""

import gzip
import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from penskill.errors import PenskillError
from penskill.text.examples import read_examples
from penskill.text.rows import Example
from penskill.training.mapped import MappedRows
from penskill.training.recipe import Data

CATALOG = "catalog.json"
PACK = "rows.jsonl.gz"


@dataclass(frozen=True, eq=False)
class Task:
    """`info` is the task's entry in its catalog: role, citation, licence and whatever else is there."""

    name: str
    instruction: str
    train: Sequence[Example]
    valid: Sequence[Example]
    info: dict[str, Any] = field(default_factory=dict)


class Mixer:
    """Draws a task in proportion to its rows to the power 1 / temperature, then one of its rows evenly."""

    def __init__(self, tasks: Sequence[Task], temperature: float) -> None:
        self.tasks = tasks
        largest = max(len(task.train) for task in tasks)
        self._cumulative = list(accumulate((len(task.train) / largest) ** (1 / temperature) for task in tasks))

    def task(self, rng: random.Random) -> int:
        return rng.choices(range(len(self.tasks)), cum_weights=self._cumulative)[0]

    def draw(self, rng: random.Random) -> tuple[int, Example]:
        """A task's index, and one of its training rows."""
        index = self.task(rng)
        return index, rng.choice(self.tasks[index].train)


def read_tasks(data: Data) -> list[Task]:
    """The tasks that a recipe selects, in order of name."""
    if data.folder is None or not data.folder.is_dir():
        found = "No tasks are named" if data.folder is None else f"{data.folder} is not a folder"
        raise PenskillError(f"{found}. Give --data a folder that has a sub-folder for each task.")
    entries = _entries(data.folder)
    if missing := sorted({*data.tasks, *data.held_out} - entries.keys()):
        raise PenskillError(f"{data.folder} has no task {', '.join(missing)}. Add it, or change the recipe's [data].")
    names = [
        name
        for name in sorted(set(data.tasks or entries))
        if name not in data.held_out and data.role in (None, entries[name][1].get("role"))
    ]
    if not names:
        role = f' whose role in {CATALOG} is "{data.role}"' if data.role else ""
        raise PenskillError(f"{data.folder} has no task{role}. A task is a sub-folder with train and valid files.")
    packs = {folder: _read_pack(folder / PACK) for folder in {entries[n][0] for n in names} if (folder / PACK).exists()}
    tasks = []
    for name in names:
        folder, info = entries[name]
        train, valid = (
            packs[folder][name, split] if folder in packs else read_split(folder, split) for split in ("train", "valid")
        )
        if not train:
            raise PenskillError(f"{folder} has no training rows for {name}. Add some, or leave the task out.")
        tasks.append(Task(name, info.get("instruction") or "", train, valid, info))
    return tasks


def read_split(folder: Path, split: str) -> Sequence[Example]:
    files = sorted(folder.glob(f"{split}.*"))
    if len(files) != 1:
        found = ", ".join(file.name for file in files) or "none"
        raise PenskillError(f"{folder} needs one {split} file, such as {split}.jsonl, and has {found}.")
    return MappedRows(files[0]) if files[0].suffix == ".arrow" else read_examples(files[0])


def spread[Row](rows: Sequence[Row], count: int) -> list[Row]:
    """At most `count` rows, evenly spaced."""
    count = min(count, len(rows))
    return [rows[index * len(rows) // count] for index in range(count)]


def digest(tasks: Sequence[Task]) -> str:
    """Tells whether a resumed run has the same data: names, instructions, sizes and up to 2,000 rows of each task."""
    hashed = hashlib.sha256()
    for task in tasks:
        rows = (task.train[i] for i in range(0, len(task.train), len(task.train) // 2000 + 1))
        summary = [task.name, task.instruction, len(task.train), [(row.text, row.target) for row in rows]]
        hashed.update(json.dumps(summary).encode())
    return hashed.hexdigest()


def _entries(root: Path) -> dict[str, tuple[Path, dict[str, Any]]]:
    """Each task's folder and catalog entry."""
    catalog = _read_catalog(root / CATALOG) if (root / CATALOG).exists() else {}
    entries: dict[str, tuple[Path, dict[str, Any]]] = {}
    for folder in sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))):
        packed = (folder / PACK).exists()
        held = _read_catalog(folder / CATALOG) if packed else {folder.name: catalog.get(folder.name, {})}
        for name, info in held.items():
            if name in entries:
                raise PenskillError(f"{entries[name][0]} and {folder} both hold a task {name}. Rename one.")
            entries[name] = folder, info
    return entries


def _read_catalog(path: Path) -> dict[str, dict[str, Any]]:
    try:
        return {str(entry["name"]): entry for entry in json.loads(path.read_bytes())}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PenskillError(
            f'Cannot read {path}: {error!r}. It should be a JSON list, with a "name" in each.'
        ) from error


def _read_pack(path: Path) -> dict[tuple[str, str], list[Example]]:
    rows = defaultdict(list)
    number = 1
    try:
        with gzip.open(path, "rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    row = json.loads(line)
                    example = Example(row["source"], row["target"], place=f"{path}, line {number}")
                    rows[row["task"], row["split"]].append(example)
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise PenskillError(
            f"{path}, line {number}: {error!r}. Each line should be JSON with task, split, source and target."
        ) from error
    return rows
