"""A skill, and its file: safetensors, with one JSON entry of metadata."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, TypeAdapter
from torch import Tensor

from penskill.decoding.shapes import Shape
from penskill.errors import PenskillError
from penskill.files import atomic
from penskill.models.layout import digest
from penskill.models.protocol import Conditioning
from penskill.text.retrieval import Index
from penskill.text.rows import Example, Input

FORMAT = 1
MAX_BYTES = 256 << 20
TIERS = {"z": 1, "sigma": 2, "factors": 2, "probe": 2}  # each tensor's number of axes
_ROWS = TypeAdapter(list[tuple[str, str, str, str]])


class _Metadata(BaseModel):
    instruction: str
    columns: tuple[str, ...]
    shape: dict[str, Any] | None
    exemplars: NonNegativeInt
    longest: NonNegativeInt
    ratio: NonNegativeFloat
    repeats: NonNegativeInt = 0
    bonus: float = Field(0.0, ge=0, le=100)
    capitals: bool = False
    model: str
    fingerprints: dict[str, str]
    info: dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Skill:
    """What was learnt from some examples, with the examples. Its tensors are rounded to fp16, as they are stored.

    Each row is shown the targets of its `exemplars` nearest examples. `longest` is the longest target in tokens, and
    `ratio` the targets' length over the sources'; they set the default length limit. An output is discouraged from
    holding a run of tokens more than `repeats` times, unless that is 0, and the source's unused words get `bonus`
    nats. With `capitals`, outputs are put in capitals by rule. `info` says how it was learnt.
    """

    model: str
    fingerprints: dict[str, str]
    instruction: str = ""
    examples: tuple[Example, ...] = ()
    columns: tuple[str, ...] = ()
    shape: Shape | None = None
    z: Tensor | None = None
    sigma: Tensor | None = None
    factors: Tensor | None = None
    probe: Tensor | None = None
    exemplars: int = 0
    longest: int = 0
    ratio: float = 0.0
    repeats: int = 0
    bonus: float = 0.0
    capitals: bool = False
    info: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, tensor in self.tensors.items():
            rounded = tensor.detach().to("cpu", torch.float16).contiguous()
            if rounded.ndim != TIERS[name] or not rounded.isfinite().all():
                raise PenskillError(f"The skill's {name} is not finite, or has the wrong shape. Learn it again.")
            object.__setattr__(self, name, rounded)
        if self.probe is not None and len(self.probe) != len(self.shape.choices if self.shape else ()):
            raise PenskillError("The skill's probe does not match its labels. Learn it again.")

    def __repr__(self) -> str:
        return f"<Skill {self.instruction!r}, holding {len(self.examples)} examples, for {self.model}>"

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in TIERS if getattr(self, name) is not None}

    @cached_property
    def conditioning(self) -> Conditioning:
        """With no exemplars, which differ from row to row."""
        return Conditioning(
            instruction=self.instruction, z=self.z, sigma=self.sigma, factors=self.factors, capitals=self.capitals
        )

    def exemplars_for(self, row: Input, *, exclude_same: bool = False) -> tuple[str, ...]:
        """The row's own exemplar if it has one, else the targets of the examples with the nearest sources."""
        if row.exemplar:
            return (row.exemplar,)
        if not (self.exemplars and self.examples):
            return ()
        (nearest,) = self._index.nearest([row.text], self.exemplars, exclude_same=exclude_same)
        return tuple(self.examples[number].target for number in nearest)

    @cached_property
    def _index(self) -> Index:
        return Index([example.text for example in self.examples])

    def describe(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "model": self.model,
            "instruction": self.instruction,
            "examples": len(self.examples),
            "columns": list(self.columns),
            "choices": list(self.shape.choices) if self.shape else [],
            "schema": self.shape.schema if self.shape else None,
            "tiers": list(self.tensors),
            "weight_bytes": sum(tensor.nbytes for tensor in self.tensors.values()),
            "exemplars_per_row": self.exemplars,
            **self.info,
            "fingerprints": self.fingerprints,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        data = self.to_bytes()
        with atomic(path) as scratch:
            scratch.write_bytes(data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            _check_size(Path(path).stat().st_size, str(path))
            return cls.from_bytes(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise PenskillError(f"Cannot read {path}: {error.strerror}. Name a file made by `learn`.") from error

    def to_bytes(self) -> bytes:
        rows = [(row.source, row.target, row.question, row.exemplar) for row in self.examples]
        tensors = self.tensors | {"examples": torch.frombuffer(bytearray(_ROWS.dump_json(rows)), dtype=torch.uint8)}
        facts = {name: getattr(self, name) for name in _Metadata.model_fields}
        body = json.dumps(facts | {"shape": self.shape.to_json() if self.shape else None}, sort_keys=True)
        entry = {"format": FORMAT, "checksum": digest(tensors, body), **json.loads(body)}
        data = safetensors.torch.save(tensors, {"penskill": json.dumps(entry)})
        _check_size(len(data), "The skill")
        return data

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The skill") -> Self:
        _check_size(len(data), name)
        try:
            tensors = safetensors.torch.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            entry = json.loads(header["__metadata__"]["penskill"])
            if (version := entry.pop("format")) > FORMAT:
                raise PenskillError(f"It has format {version}, and this penskill reads {FORMAT}. Upgrade penskill.")
            if version < 1 or entry.pop("checksum") != digest(tensors, json.dumps(entry, sort_keys=True)):
                raise ValueError("its checksum does not match")
            facts = dict(_Metadata.model_validate(entry))
            rows = _ROWS.validate_json(tensors.pop("examples").numpy().tobytes())
            facts["examples"] = tuple(Example(s, t, question=q, exemplar=e) for s, t, q, e in rows)
            facts["shape"] = Shape.from_json(facts["shape"]) if facts["shape"] else None
            facts |= {tier: tensors.get(tier) for tier in TIERS}
            return cls(**facts)
        except PenskillError as error:
            raise PenskillError(f"{name}: {error}") from error
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise PenskillError(f"{name} is damaged, or is not a skill. Copy it or learn it again.") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise PenskillError(f"{name} is over {MAX_BYTES >> 20} MB, the limit for a skill. Use fewer examples.")
