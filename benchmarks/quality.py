"""Run penskill and its peers on the same examples and rows, and save what each wrote and how long it took.

    python -m benchmarks.quality TASKS --role test --examples 5 50 --draws 0 1 2 --arms penskill lora

What is already saved is not run again. A new model, space or setup is noticed; after a change of code, use --redo.
Loading a model is outside the times. `python -m benchmarks.tables` scores the results.
"""

import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

import penskill
from benchmarks.arms import ARMS, Trial
from benchmarks.controls import CONTROLS
from benchmarks.picking import PICKERS
from benchmarks.results import digest, machine, new_parser, save
from benchmarks.tasks import find_tasks
from penskill.text.rows import Input

EVERY_ARM = ARMS | CONTROLS | PICKERS


def main(words: Sequence[str] | None = None) -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, metavar="TASKS")
    parser.add_argument("--role", help="only the tasks with this role in catalog.json")
    parser.add_argument("--tasks", nargs="+", default=[])
    parser.add_argument("--examples", nargs="+", type=int, default=[50])
    parser.add_argument("--draws", nargs="+", type=int, default=[0], help="the seeds that draw the examples")
    parser.add_argument("--rows", type=int, default=100, help="test rows, from the top")
    parser.add_argument("--arms", nargs="+", choices=EVERY_ARM, default=["penskill", "lora"])
    parser.add_argument("--redo", action="store_true", help="run these arms again, even if they are saved")
    parser.add_argument("--model", help="another backbone, or a trained space")
    parser.add_argument("--precision", default="auto", help="penskill's; the peers take their fastest")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tag", default="", help="added to the names of our arms, to set variants side by side")
    asked = parser.parse_args(words)

    tasks = find_tasks(asked.folder, asked.tasks, asked.role)
    model = penskill.load(asked.model, precision=asked.precision, device=asked.device).model
    fingerprints, precision, setup = model.fingerprints, model.precision, machine(asked.device)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch, which no arm should be timed for
    done = set()
    for seed, wanted, task, name in product(asked.draws, asked.examples, tasks, asked.arms):
        arm = EVERY_ARM[name]
        count = wanted if arm.examples is None else arm.examples
        if arm.labels_only and task.kind != "labels":
            continue
        if count > len(task.train):
            print(f"{task.name} has fewer than {count} examples, so it is left out.", file=sys.stderr)
            continue
        seed, rows = seed if count else 0, task.test[: asked.rows]
        examples = task.draw(count, seed)
        record = {
            "task": task.name,
            "role": task.role,
            "kind": task.kind,
            "arm": f"{name} {asked.tag}".strip() if arm.ours else name,
            "ours": arm.ours,
            "draw": seed,
            "instruction": task.instruction,
            "examples": [[row.text, row.target] for row in examples],
            "rows": [[row.text, row.target, list(row.references)] for row in rows],
            "backbone": fingerprints["weights"][:12],
            "space": fingerprints.get("space", "")[:12] if arm.ours else "",
            "precision": precision if arm.ours else "",
            "machine": setup,
        }
        path = asked.results / "quality" / f"{task.name}-{count}-{seed}-{name}-{digest(record)}.json"
        if path in done or (path.exists() and not asked.redo):
            continue
        inputs = [Input(row.source, question=row.question) for row in rows]
        found = arm.run(Trial(model, task.instruction, examples, inputs, seed, task.train))
        save(path, record | found)
        done.add(path)
        times = "".join(f", {step} {found[step]:.1f} s" for step in ("learn", "write") if step in found)
        print(f"{task.name}, {count} examples, draw {seed}, {record['arm']}{times}", file=sys.stderr)


if __name__ == "__main__":
    main()
