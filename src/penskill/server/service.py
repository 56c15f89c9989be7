"""What the routes share, and what a request's `model` stands for."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from penskill.errors import PenskillError
from penskill.models.backbone import Backbone
from penskill.server.engine import Engine, Style
from penskill.server.jobs import Jobs
from penskill.server.metrics import Metrics
from penskill.server.replies import Refusal
from penskill.server.store import Store
from penskill.skills.skill import Skill
from penskill.writer import Writer

# No skill's name has a colon.
PLAIN, ZERO_SHOT, TASK = "base:plain", "base:zero-shot", "task:"


class Service:
    def __init__(self, writer: Writer, folder: Path, queue: int) -> None:
        self.writer, self.store, self.metrics = writer, Store(folder), Metrics()
        self.engine, self.jobs = Engine(queue, self.metrics), Jobs(self.metrics)
        self.bases = {ZERO_SHOT: writer}
        if isinstance(model := writer.model, Backbone):
            model.llama.pack()  # so that the first request does not wait for it
            self.bases[PLAIN] = Writer(model.with_space(None)) if model.space else writer

    def skill(self, name: str) -> Skill:
        """For the engine's thread, as is `style`."""
        if not name.startswith(TASK):
            return self.store.get(name)
        try:
            return self.writer.task(name.removeprefix(TASK)[:200])
        except PenskillError as error:
            raise Refusal(404, "model_not_found", str(error), "model") from error

    def style(self, name: str, instruction: str | None = None) -> Style:
        if base := self.bases.get(name):
            return Style(base, base.zero_shot(instruction) if instruction else None)
        skill = self.skill(name)
        if instruction and instruction != skill.instruction:
            message = (
                f"A skill keeps the instruction it was learnt with. Leave out the system message, or use {ZERO_SHOT}."
            )
            raise Refusal(400, "unsupported_parameter", message, "messages")
        return Style(self.writer, skill)


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
