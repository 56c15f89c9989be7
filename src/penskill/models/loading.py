"""Open a model of any kind by its name."""

import os
from pathlib import Path

from penskill.errors import PenskillError
from penskill.models import adadec, hub, space
from penskill.models.backbone import Backbone
from penskill.models.folder import Stored, is_model_folder, read_folder
from penskill.models.precision import check_precision, choose_device
from penskill.models.protocol import Model
lazy from penskill.models import seq2seq  # it needs sentencepiece, which is an extra

SHIPPED = Path(__file__).parent.parent / "spaces" / "smollm2-135m-1"


def load_model(name: str | os.PathLike[str] | None, precision: str = "auto", device: str | None = None) -> Model:
    """A folder made by `train`, or a backbone. The default weights, under any name, get the shipped space."""
    name = os.fspath(name or os.environ.get("PENSKILL_MODEL") or hub.DEFAULT)
    if not is_model_folder(name):
        backbone = load_backbone(name, precision, device)
        shipped = read_folder(SHIPPED) if is_model_folder(SHIPPED) else None
        if not shipped or shipped.config["fingerprints"] != backbone.fingerprints:
            return backbone
        return _in_space(backbone, shipped)
    stored = read_folder(name)
    if stored.kind == space.KIND:
        backbone = load_backbone(stored.config["backbone"], precision, device)
        if stored.config["fingerprints"] != backbone.fingerprints:
            raise PenskillError(f"{backbone.name} has changed since {name} was trained on it. Restore its files.")
        model = _in_space(backbone, stored)
        model.name = name
        return model
    check_precision(precision, choose_device(device))  # the papers' models run in fp32, but a bad name is refused
    if stored.kind == adadec.KIND:
        return adadec.load(stored, choose_device(device))
    return seq2seq.load(stored, choose_device(device))


def load_backbone(name: str, precision: str = "auto", device: str | None = None) -> Backbone:
    """The backbone alone, with no space."""
    place = choose_device(device)
    check_precision(precision, place)  # before any download
    return Backbone(name, hub.locate(name), precision, place)


def _in_space(backbone: Backbone, stored: Stored) -> Backbone:
    return backbone.with_space(space.load_space(stored, backbone.llama.widths))
