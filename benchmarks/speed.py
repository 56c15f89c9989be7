"""Time penskill and its peers in one run, on the same rows and threads, each made to write the same number of tokens.

    python -m benchmarks.speed TASKS --task go_commit_subject --cases write one-row

Loading is outside the times, but for `cold`. Each system is warmed on rows that are not timed. Skills are learnt by
`auto`, from a different draw of examples each, and kept for the next run. Learning is timed by benchmarks.quality.
"""

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import torch

import penskill
from benchmarks import engines
from benchmarks.hugging_face import WRITING_BATCH, Peer, Prompter, peer_precision
from benchmarks.results import Record, digest, machine, new_parser, save, timed
from benchmarks.tasks import find_tasks
from penskill.text.formats.records import json_line
from penskill.text.metrics import rouge
from penskill.text.rows import Input

PEERS = {"transformers": "transformers", "ctranslate2": "CTranslate2 int8", "llama.cpp": "llama.cpp Q8_0"}
SINGLES = 8


class Bench:
    """The work that the cases share."""

    def __init__(self, asked: Namespace) -> None:
        self.asked = asked
        (self.task,) = find_tasks(asked.folder, [asked.task])
        inputs = [Input(row.source, question=row.question) for row in self.task.test]
        if len(inputs) < (needed := asked.rows + max(asked.skills, 2)):
            raise SystemExit(f"{asked.task} has {len(inputs)} test rows, and {needed} are needed. Lower --rows.")
        self.rows, self.spare = inputs[: asked.rows], inputs[asked.rows : needed]
        self.model: Any = self.writer().model

    def writer(self) -> penskill.Writer:
        """A new one, with nothing in its caches."""
        return penskill.load(self.asked.model, precision=self.asked.precision, device="cpu")

    def skill_file(self, examples: int, draw: int = 0) -> Path:
        rows, instruction = self.task.draw(examples, draw), self.task.instruction
        key = digest(self.model.fingerprints, instruction, [(row.text, row.target) for row in rows])
        if not (path := self.asked.results / "skills" / f"{self.task.name}-{examples}-{draw}-{key}.skill").exists():
            penskill.Writer(self.model).learn(rows, instruction=instruction, seed=draw).save(path)
        return path

    def skill(self, examples: int, draw: int = 0) -> penskill.Skill:
        return penskill.Skill.load(self.skill_file(examples, draw))

    def ours(self, skill: Any, writer: penskill.Writer | None = None) -> Callable[[Sequence[Input]], list[Any]]:
        """Several skills take the rows in turn."""
        generate = partial(
            (writer or self.writer()).generate, min_tokens=self.asked.tokens, max_tokens=self.asked.tokens
        )
        return lambda rows: generate(rows, list(islice(cycle(skill), len(rows))) if isinstance(skill, list) else skill)

    def command(self, examples: int, *given: Any) -> list[Any]:
        """`penskill generate`, as a user runs it."""
        asked = self.asked
        words = [Path(sys.executable).with_name("penskill"), "generate", *given, "--skill", self.skill_file(examples)]
        words += ["--min-tokens", asked.tokens, "--max-tokens", asked.tokens, "--precision", asked.precision]
        return [*words, "--device", "cpu", *(["--model", asked.model] if asked.model else [])]

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.model.folder, self.task.instruction)

    def transformers(self) -> Peer:
        return Peer(self.model.folder, peer_precision(), self.prompter)

    @contextmanager
    def peer(self, name: str, slots: int) -> Iterator[Callable[[Sequence[Input]], None]]:
        """One with no adapter."""

        def checked(write: engines.Write, rows: Sequence[Input]) -> None:
            if [len(tokens) for tokens in write(rows, self.asked.tokens)] != [self.asked.tokens] * len(rows):
                raise SystemExit(f"{name} did not write {self.asked.tokens} tokens for each row.")

        if name == "transformers":
            peer = self.transformers()
            yield partial(checked, lambda rows, tokens: peer.write(rows, tokens, tokens))
            return
        store = self.asked.results / "converted" / self.model.fingerprints["weights"][:12]
        store.mkdir(parents=True, exist_ok=True)
        engine = engines.ctranslate2 if name == "ctranslate2" else partial(engines.llama_cpp, slots=slots)
        with engine(self.model.folder, store, self.prompter, self.rows + self.spare) as write:
            yield partial(checked, write)

    def batch(self, write: Callable[[Sequence[Input]], Any]) -> float:
        write(self.spare[:2])
        return timed(write, self.rows)[1]

    def single(self, write: Callable[[Sequence[Input]], Any]) -> float:
        write(self.spare[:1])
        return median(timed(write, [row])[1] for row in self.rows[:SINGLES])

    def peers(self, measure: Callable[[Any], float], slots: int) -> dict[str, float]:
        seconds = {}
        for name in self.asked.peers:
            with self.peer(name, slots) as write:
                seconds[f"transformers {peer_precision()}" if name == "transformers" else PEERS[name]] = measure(write)
        return seconds


def line(work: str, ours: float, peers: dict[str, float], rows: int = 1, note: str = "") -> Record:
    """Seconds, for so many rows."""
    return {"work": work, "ours": ours, "peers": peers, "rows": rows, "note": note}


def process(*command: Any) -> float:
    return timed(partial(subprocess.run, list(map(str, command)), check=True, capture_output=True))[1]


def write(bench: Bench) -> Iterator[Record]:
    peers, rows, llama = bench.peers(bench.batch, WRITING_BATCH), len(bench.rows), bench.model.llama
    # Two operations for each weight and token. Shared tokens, exemplars and attention are not counted.
    weights = sum(given * sum(outputs) for given, outputs in llama.layout.shapes) * len(llama.layers)
    read = sum(len(bench.prompter.prompt(row)) - len(bench.prompter.lead) for row in bench.rows)
    work = 2 * (
        weights * (read + rows * (bench.asked.tokens - 1)) + llama.embedding.numel() * rows * bench.asked.tokens
    )
    limit = _product_limit(bench.model)
    for count in bench.asked.examples:
        seconds = bench.batch(bench.ours(bench.skill(count)))
        note = f"{work / seconds / limit:.0%} of the {limit / 1e9:.0f} GFLOPS that matrix products alone reach"
        yield line(f"Write {rows} rows, one skill from {count} examples", seconds, peers, rows, note)


def one_row(bench: Bench) -> Iterator[Record]:
    peers = bench.peers(bench.single, 1)
    for count in bench.asked.examples:
        yield line(f"One row, warm, a skill from {count} examples", bench.single(bench.ours(bench.skill(count))), peers)


def mixed(bench: Bench) -> Iterator[Record]:
    asked, rows, peer = bench.asked, len(bench.rows), bench.transformers()
    names = list(islice(cycle(peer.add_adapters(asked.skills)), rows + 2))
    peft = bench.batch(lambda some: peer.write(some, asked.tokens, asked.tokens, names))
    for count in asked.examples:
        files = [bench.skill_file(count, draw) for draw in range(asked.skills)]
        skills, writer = list(map(penskill.Skill.load, files)), bench.writer()
        about = f"{', '.join(skills[0].tensors)}, {skills[0].exemplars} exemplars a row"
        alone = bench.batch(bench.ours(bench.skill(count)))
        bench.ours(None, writer)(bench.spare[:2])
        run, work = bench.ours(skills, writer), f"{asked.skills} skills from {count} examples in a batch"
        first = timed(run, bench.spare[: asked.skills])[1]
        note = f"{about}; each skill's first row goes at {asked.skills / first:.1f} rows/s"
        yield line(work, timed(run, bench.rows)[1], {"PEFT with `adapter_names`": peft}, rows, note)

        held = list(map(penskill.Skill.load, islice(cycle(files), max(asked.loaded, asked.skills))))
        run = bench.ours(held[: asked.skills])
        run(bench.spare[: asked.skills])
        note = f"those that are not in the batch are further copies of the {asked.skills}"
        yield line(
            f"{work}, {len(held):,} loaded", timed(run, bench.rows)[1], {"penskill, one skill": alone}, rows, note
        )


def cold(bench: Bench) -> Iterator[Record]:
    asked, text, tokens = bench.asked, bench.rows[0].text, bench.asked.tokens

    def best(*command: Any) -> float:
        return min(process(*command) for _ in range(2))

    with TemporaryDirectory() as adapter:
        peer = bench.transformers()
        peer.add_adapters(1)
        peer.model.save_pretrained(adapter, save_embedding_layers=False)
        prompt = bench.prompter.tokenizer.decode(bench.prompter.prompt(bench.rows[0]))
        script, dtype = Path(__file__).with_name("cold_peer.py"), str(peer.model.dtype).removeprefix("torch.")
        peers = {
            "a transformers and PEFT script": best(
                sys.executable, script, bench.model.folder, adapter, dtype, tokens, prompt
            )
        }
    ours = best(*bench.command(asked.examples[-1], f"--text={text}"))
    yield line("One row from the command line, cold", ours, peers, note="the better of two runs")


def scoring(bench: Bench) -> Iterator[Record]:
    """A row's prediction is the start of its source. Only ASCII rows are used, as rouge-score drops the rest."""
    from rouge_score.rouge_scorer import RougeScorer

    plain = [row for row in bench.task.train if (row.source + row.target).isascii()]
    rows = list(islice(cycle(plain), bench.asked.scored))
    targets = [row.target for row in rows]
    texts = [" ".join(row.source.split()[: len(row.target.split())]) for row in rows]
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    theirs, seconds = timed(lambda: list(map(scorer.score, targets, texts, strict=False)))
    found, ours = timed(rouge, texts, targets)
    gap = max(abs(found[name] - 100 * fmean(row[name].fmeasure for row in theirs)) for name in found)
    yield line(
        f"Score {len(rows):,} rows with ROUGE", ours, {"rouge-score": seconds}, len(rows), f"scores differ by {gap:.4f}"
    )


def constraints(bench: Bench) -> Iterator[Record]:
    """For a task of labels or JSON. Outputs stop by themselves, so the note gives their lengths."""
    skill = bench.skill(bench.asked.examples[-1])
    if skill.shape is None:
        raise SystemExit(f"{bench.task.name} is neither labels nor JSON, so it has no constraint to time.")
    found = []
    for each in skill, replace(skill, shape=None, probe=None):
        writer = bench.writer()
        writer.generate(bench.spare[:2], each)
        outputs, seconds = timed(writer.generate, bench.rows, each)
        found.append((seconds, sum(output.tokens + 1 for output in outputs)))
    (kept, kept_tokens), (free, free_tokens) = found
    note = f"{kept_tokens:,} tokens against {free_tokens:,}"
    yield line("Write with a constraint", kept, {"penskill, the same skill without": free}, len(bench.rows), note)


def busy(bench: Bench) -> Iterator[Record]:
    """The whole command. The other process has its own session, as in another terminal, so Linux gives it a core."""
    with TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        rows.write_text("".join(json_line({"source": row.text}) + "\n" for row in bench.rows), encoding="utf-8")
        command = bench.command(bench.asked.examples[0], rows)
        idle = process(*command)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) as spinner:
            try:
                seconds = process(*command)
            finally:
                spinner.kill()
    yield line("Write a file beside one busy process", seconds, {"penskill, idle machine": idle}, len(bench.rows))


def batching(bench: Bench) -> Iterator[Record]:
    skill = bench.skill(bench.asked.examples[-1])
    together, seconds = timed(bench.ours(skill), bench.rows)
    run = bench.ours(skill)
    apart, alone = timed(lambda: [run([row])[0] for row in bench.rows])
    note = f"{sum(a.text != b.text for a, b in zip(together, apart, strict=True))} of {len(apart)} texts differ"
    yield line("Write in a batch", seconds, {"penskill, a row at a time": alone}, len(apart), note)


def _product_limit(model: Any) -> float:
    """Operations a second of the model's widest product on a full batch, at the precision that it reads in."""
    given, outputs = model.llama.layout.shapes[2]
    product, x = model.llama.layers[0].sites[2], torch.randn(2048, given).to(model.llama.dtype)
    product = product.rounded if model.precision == "int8" else product
    return 2 * x.numel() * sum(outputs) / min(timed(product, x)[1] for _ in range(20))


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (write, mixed, one_row, cold, scoring, constraints, busy, batching)
}


def main(words: Sequence[str] | None = None) -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, metavar="TASKS")
    parser.add_argument("--task", required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["write", "mixed", "one-row", "cold", "scoring"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for write and one-row")
    parser.add_argument("--examples", nargs="+", type=int, default=[5, 50], help="that a skill is learnt from")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=16, help="written for each row")
    parser.add_argument("--skills", type=int, default=32, help="in a mixed batch")
    parser.add_argument("--loaded", type=int, default=1000, help="skills held in memory")
    parser.add_argument("--scored", type=int, default=10_000, help="rows, for scoring")
    parser.add_argument("--model", help="another backbone, or a trained space")
    parser.add_argument("--precision", default="auto", help="penskill's; the peers take their fastest")
    asked = parser.parse_args(words)

    bench = Bench(asked)
    space = bench.model.fingerprints.get("space", "none")[:12]
    setup = f"{machine()}|{bench.model.name}|{bench.model.precision}|space:{space}"
    for name in asked.cases:
        began = time.perf_counter()
        for found in CASES[name](bench):
            record = {"setup": setup, "task": asked.task, "tokens": asked.tokens, "case": list(CASES).index(name)}
            save(asked.results / "speed" / f"{name}-{digest(record, found['work'])}.json", record | found)
            print(f"{found['work']}: {found['ours']:.2f} s, beside {found['peers']}", file=sys.stderr)
        print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
