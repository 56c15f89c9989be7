"""Examples and inputs, from a file or from Python values."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from penskill.errors import PenskillError
from penskill.text.cells import Table, cell_text, is_blank
from penskill.text.columns import Header, Layout, as_names, choose_layout, fold, is_by_column, turns
from penskill.text.notices import Places, counted, log
from penskill.text.rows import Example, Input
from penskill.text.tables import read_table

MAX_EXAMPLES = 20_000  # in one skill


def read_examples(
    path: str | os.PathLike[str],
    *,
    source: str | Sequence[str] | None = None,
    target: str | None = None,
    sheet: str | None = None,
    remembered: Sequence[str] = (),
    remembered_target: str | None = None,
    most: int | None = None,
) -> list[Example]:
    """Read a CSV, TSV, JSONL, JSON or XLSX file. Rows with no target or no source are skipped, with a notice.

    `remembered` are a skill's columns, which are used where `source` names none, and so is `remembered_target` if the
    file has it. A file with more than `most` examples is refused.
    """
    read = partial(read_table, path, wanted=(*as_names(source or remembered), *as_names(target)), sheet=sheet)

    def fit(table: Table) -> Layout:
        header = Header(table.columns, table.name)
        answer = target or (remembered_target if remembered_target and header.matches(remembered_target) else None)
        return choose_layout(header, as_names(source), answer, remembered, labelled=True)

    def check_count(table: Table, layout: Layout) -> None:
        if most is not None and (table.size or 0) > most:
            rows = (layout.example(row.cells, table.place(row)) for row in table.scan())
            if any(islice((row for row in rows if not _lacking(row)), most, None)):
                raise PenskillError(f"{table.name} has more than {most:,} examples, which is the limit. Give fewer.")

    table = read(first=most and 2 * most)  # so that a huge file of examples is refused by its start
    if table.plain:
        raise PenskillError(f"{path} is plain lines, with no targets. Give examples as CSV, TSV, JSONL, JSON or XLSX.")
    if most and table.size == 2 * most:
        try:
            layout = fit(table)
        except PenskillError:
            pass  # a later row may bring the column
        else:
            check_count(table, layout)
        table = read(stream=True)
    layout = fit(table)
    check_count(table, layout)
    if layout.messages:
        chats = (turns(row.cells.get(layout.messages), table.place(row)) for row in table.scan())
        if len({chat.get("system", chat.get("developer")) for chat in chats}) > 1:
            log.warning(f"{path}: the system messages differ and are not used. Move what matters to the user's turn.")
    return _usable((layout.example(row.cells, table.place(row)) for row in table.scan()), table.name)


def as_input(value: Any, columns: Sequence[str] = (), place: str = "") -> Input:
    """A text, an Input, or a mapping that has `columns` or a usual name for its source."""
    if isinstance(value, Input):
        return value if value.place else replace(value, place=place)
    if isinstance(value, Mapping):
        header = Header(list(value), place or "The input")
        return choose_layout(header, remembered=as_names(columns), labelled=False).input(value, place)
    if isinstance(value, str) or is_blank(value):
        return Input(cell_text(value), place=place)
    raise PenskillError(f"{place or 'The input'} is of type {type(value).__name__}. Give a text or a mapping.")


def as_inputs(values: Any, columns: Sequence[str] = ()) -> Iterator[Input]:
    return (as_input(value, columns, f"input {number}") for number, value in enumerate(each_row(values), 1))


def as_examples(values: Any, columns: Sequence[str] = ()) -> list[Example]:
    """Examples to learn from: (source, target) pairs, mappings, Examples, a pandas frame or a datasets.Dataset."""
    if isinstance(values, str | os.PathLike):
        raise PenskillError("The examples are one text or path. Give a list of pairs, or read_examples(path).")
    rows = (_example(value, as_names(columns), f"example {n}") for n, value in enumerate(each_row(values), 1))
    examples = _usable(rows, "The list of examples")
    report_repeats(examples)
    return examples


def each_row(values: Any) -> Iterable[Any]:
    """The rows of a list, a frame or a data set. A lone text or mapping is one row."""
    if isinstance(values, Mapping) and is_by_column(values):
        raise PenskillError("Got a mapping of columns. Give a list with one mapping for each row.")
    if isinstance(values, str | Mapping | Input):
        return [values]
    if hasattr(values, "itertuples"):
        frame = values.astype(object).where(values.notna(), None)
        return (dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None))
    if not isinstance(values, Iterable):
        raise PenskillError(f"Got a value of type {type(values).__name__}. Give a list of rows.")
    return values


def _example(value: Any, columns: tuple[str, ...], place: str) -> Example:
    if isinstance(value, Example):
        return value if value.place else replace(value, place=place)
    if isinstance(value, Mapping):
        return choose_layout(Header(list(value), place), remembered=columns, labelled=True).example(value, place)
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise PenskillError(f"{place} is not a (source, target) pair, a mapping or an Example.")
    source, target = value
    if isinstance(source, Mapping) and not columns:
        columns = tuple(key for key in source if fold(key) not in ("question", "exemplar"))
        columns = () if columns == ("source",) else columns
    row = as_input(source if isinstance(source, Mapping | Input) else cell_text(source), columns, place)
    return Example(**{**vars(row), "target": cell_text(target)})


def _lacking(row: Example) -> str | None:
    return "target" if not row.target.strip() else "source" if not row.text.strip() else None


def _usable(rows: Iterable[Example], where: str) -> list[Example]:
    examples, skipped = [], {"target": Places(), "source": Places()}
    for row in rows:
        if part := _lacking(row):
            skipped[part].add(row.place)
        else:
            examples.append(row)
    if not examples:
        raise PenskillError(f"{where} has no example with a target and a source. Write the output you want for some.")
    for part, places in skipped.items():
        if places.count:
            log.warning(f"Skipped {counted(places.count, 'row')} with no {part}: {places}.")
    return examples


def report_repeats(examples: Iterable[Example]) -> None:
    """Give notice of rows that repeat an earlier one, and of rows that give its source another target."""
    targets: dict[tuple[str, str], set[str]] = {}
    same, other = Places(), Places()
    for number, example in enumerate(examples, 1):
        seen = targets.setdefault((example.text, example.exemplar), set())
        if seen:
            (same if example.target in seen else other).add(example.place or f"example {number}")
        seen.add(example.target)
    if same.count:
        log.warning(f"{counted(same.count, 'duplicate example')}, which will count for more than the rest: {same}.")
    if other.count:
        count = counted(other.count, "contradictory example")
        log.warning(f"{count}, with the same source as an earlier one but a different target: {other}.")
