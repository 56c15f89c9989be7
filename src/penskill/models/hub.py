"""Find a backbone's files: in a folder, in the local cache, or on the Hugging Face hub."""

import re
from contextlib import suppress
from pathlib import Path

lazy from huggingface_hub import constants, snapshot_download

from penskill.errors import PenskillError
from penskill.text.notices import log

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json", "model*.safetensors*"]
_HUB_ID = re.compile(r"(?P<owner>\w[\w-]*)/\w[\w.-]*(?:@(?P<revision>[\w.-]+))?")


def locate(name: str) -> Path:
    """The folder of `name`, which is a folder, `owner/model` or `owner/model@revision`.

    Only a hub id that is not in the cache makes a network call. A name whose first part is a local folder is a path.
    """
    if (path := Path(name).expanduser()).is_dir():
        return path
    found = _HUB_ID.fullmatch(name)
    if found is None or Path(found["owner"]).exists():
        raise PenskillError(f"There is no folder {name}. Name a model's folder, or a hub id such as {DEFAULT}.")
    repository = name.partition("@")[0]
    revision = found["revision"] or (REVISION if repository == DEFAULT else None)
    with suppress(OSError):
        cached = _cached(repository, revision)
        if (cached / "config.json").exists() and (cached / "tokenizer.json").exists() and _has_weights(cached):
            return cached
    log.warning(f"Downloading {repository}. This happens once.")
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=FILES))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        cause = str(error).strip().partition("\n")[0]
        raise PenskillError(
            f"Cannot download {repository}: {cause}\nCheck the name and the network. For a machine with no network, "
            "run `penskill download -o FOLDER` on another, and give that folder as --model."
        ) from error


def _cached(repository: str, revision: str | None) -> Path:
    """The default's place follows from the cache's documented layout. The hub's client takes 0.3 s to import."""
    if revision == REVISION:
        return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots", revision)
    return Path(snapshot_download(repository, revision=revision, allow_patterns=FILES, local_files_only=True))


def _has_weights(folder: Path) -> bool:
    """An interrupted download may have left only some of the shards, which are named model-00001-of-00002."""
    shards = list(folder.glob("model*.safetensors"))
    return bool(shards) and len(shards) == int(shards[0].stem.partition("-of-")[2] or 1)
