import shutil

import pytest
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name

from penskill import PenskillError
from penskill.models import hub


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Stands in for the hub, whose cache is tmp_path/cache and whose network is down."""
    online = []

    def download(repository, *, revision, allow_patterns, local_files_only=False):
        if not local_files_only:
            online.append((repository, revision))
            raise ConnectionError("no route")
        if not (tmp_path / "cache").exists():
            raise FileNotFoundError
        return str(tmp_path / "cache")

    monkeypatch.setattr(hub, "snapshot_download", download)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    return online


@pytest.mark.parametrize("name", ["modle", "./models/x", "/no/such", "models/typo", "a/b/c", "C:\\models\\x", "~/none"])
def test_a_mistyped_path_never_goes_to_the_hub(calls, tmp_path, name):
    (tmp_path / "models").mkdir()
    with pytest.raises(PenskillError, match="There is no folder"):
        hub.locate(name)
    assert calls == []


def test_only_a_model_that_is_not_wholly_cached_goes_to_the_network(calls, tiny_folder, tmp_path):
    cache = shutil.copytree(tiny_folder, tmp_path / "cache")
    assert hub.locate("owner/model@v1") == cache
    assert calls == []
    (cache / "model.safetensors").rename(cache / "model-00001-of-00002.safetensors")
    with pytest.raises(PenskillError, match=r"(?s)no route.*penskill download"):
        hub.locate("owner/model@v1")
    assert calls == [("owner/model", "v1")]


def test_the_default_is_found_where_the_hubs_client_finds_it(calls, tiny_folder, tmp_path):
    with pytest.raises(PenskillError, match="no route"):
        hub.locate(hub.DEFAULT)
    folder = repo_folder_name(repo_id=hub.DEFAULT, repo_type="model")
    shutil.copytree(tiny_folder, tmp_path / "hub" / folder / "snapshots" / hub.REVISION)
    assert str(hub.locate(hub.DEFAULT) / "config.json") == try_to_load_from_cache(
        hub.DEFAULT, "config.json", revision=hub.REVISION
    )
    assert calls == [(hub.DEFAULT, hub.REVISION)]
