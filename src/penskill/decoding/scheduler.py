"""Continuous batching: requests with any options share one state, and waiting ones take the rows of finished ones."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from penskill.decoding.output import Output
from penskill.decoding.policy import Demand, Policy
from penskill.decoding.request import Request, Scores
from penskill.decoding.search import Search, begin
from penskill.models.protocol import Model

__all__ = ["Request", "Scheduler", "Ticket", "as_finished", "in_order", "run"]

ROWS = 64
WINDOW = 8  # batches that are sorted by length together
CHUNK = 8  # rows of logits that are normalised together, few enough to stay in the CPU's cache


class Ticket:
    """`output` is None until the request is done. A cancelled ticket never gets one."""

    def __init__(self, search: Search) -> None:
        self.output: Output | None = None
        self.cancelled = False
        self._search = search
        self._length = search.request.length
        self._rows: list[int] = []  # the rows of the state that its lines go on from

    def cancel(self) -> None:
        """Free its rows at the next step. Any thread may call this."""
        self.cancelled = True

    def _demand(self) -> Demand:
        return Demand(self._search.width, self._length)


class Scheduler:
    """Holds up to `rows` rows, within the model's capacity, but always one request at least. For one thread."""

    def __init__(self, model: Model, rows: int = ROWS) -> None:
        self._model = model
        self._policy = Policy(rows, model.capacity)
        self._state = model.open()
        self._held = 0  # rows in the state
        self._waiting: deque[Ticket] = deque()
        self._running: list[Ticket] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return len(self._running)

    def submit(self, request: Request) -> Ticket:
        ticket = Ticket(begin(self._model, request))
        self._waiting.append(ticket)
        return ticket

    @torch.inference_mode()
    def step(self) -> list[Ticket]:
        """Run one forward pass, and return the tickets that it finished. After an error, use a new scheduler."""
        finished = self._advance()
        if not self.busy:
            self._state, self._held = self._model.open(), 0  # the old one's memory goes back
        return finished

    def _advance(self) -> list[Ticket]:
        self._running = [ticket for ticket in self._running if not ticket.cancelled]
        joining = self._joining()
        self._select()
        moving = joining or self._running
        if joining:
            requests = [ticket._search.request for ticket in joining]
            logits = self._state.admit([r.prompt for r in requests], [r.conditioning for r in requests])
            for row, ticket in enumerate(joining, self._held):
                ticket._rows = [row]
            self._held += len(joining)
            self._running = self._running + joining
        elif moving:
            logits = self._state.step(torch.tensor([line.tokens[-1] for t in moving for line in t._search.lines]))
        else:
            return []
        scores = _log_probs(logits)
        for ticket in moving:
            ticket._rows = [ticket._rows[parent] for parent in ticket._search.advance(scores)]
            if not ticket._rows:
                ticket.output = ticket._search.finish()
        self._running = [ticket for ticket in self._running if ticket._rows]
        return [ticket for ticket in moving if not ticket._rows]

    def _joining(self) -> list[Ticket]:
        """Take from the queue the tickets that join now, and the cancelled ones ahead of them."""
        if not self._waiting:
            return []
        count = self._policy.admit(
            map(Ticket._demand, self._running), (t._demand() for t in self._waiting if not t.cancelled)
        )
        joining: list[Ticket] = []
        while self._waiting and (len(joining) < count or self._waiting[0].cancelled):
            if not (ticket := self._waiting.popleft()).cancelled:
                joining.append(ticket)
        return joining

    def _select(self) -> None:
        """Make the state's rows those of the running lines, if they are not already."""
        rows = [row for ticket in self._running for row in ticket._rows]
        if rows == list(range(self._held)):
            return
        self._state.select(rows)
        self._held = 0
        for ticket in self._running:
            ticket._rows = list(range(self._held, self._held + len(ticket._rows)))
            self._held += len(ticket._rows)


def _log_probs(logits: Tensor) -> Iterator[Scores]:
    """Each row of logits [B, V], as NumPy, whose argmax is ten times as fast as torch's on a CPU."""
    for chunk in logits.split(CHUNK):
        yield from chunk.log_softmax(-1, dtype=torch.float32).cpu().numpy()


def run(model: Model, items: Iterable[Request | Output], rows: int = ROWS) -> Iterator[Output]:
    """Yield the outputs in the items' order, reading at most three windows ahead. An Output passes through."""
    return in_order(as_finished(model, enumerate(items), rows))


def as_finished[Key](
    model: Model, items: Iterable[tuple[Key, Request | Output]], rows: int = ROWS
) -> Iterator[tuple[Key, Output]]:
    """Yield each item's key and output once it is done, reading at most three windows past the oldest that is not."""
    scheduler, source, window = Scheduler(model, rows), iter(items), WINDOW * rows
    pending: dict[Ticket, tuple[Key, int]] = {}  # with the number of its window, oldest first
    windows, more = 0, True
    while more or pending:
        _, oldest = next(iter(pending.values()), (None, windows))
        if more and scheduler.waiting < rows and windows - oldest <= 2:
            batch = list(islice(source, window))
            yield from ((key, item) for key, item in batch if isinstance(item, Output))
            requests = [(key, item) for key, item in batch if isinstance(item, Request)]
            # Longest first, so that the job ends on quick rows and not on a few slow ones alone.
            requests.sort(key=lambda pair: -pair[1].length)
            pending |= {scheduler.submit(request): (key, windows) for key, request in requests}
            windows, more = windows + 1, len(batch) == window
        yield from ((pending.pop(ticket)[0], ticket.output) for ticket in scheduler.step() if ticket.output)


def in_order(numbered: Iterable[tuple[int, Output]]) -> Iterator[Output]:
    """Outputs that are numbered from 0, each as soon as those before it have come."""
    early: dict[int, Output] = {}
    due = 0
    for number, output in numbered:
        early[number] = output
        while due in early:
            yield early.pop(due)
            due += 1
