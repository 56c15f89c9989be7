import json
import socket

import pytest
from typer.testing import CliRunner

import penskill
from penskill.cli.main import app
from tests.outputs import assert_same_outputs


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("it used the network"))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_copy_from_the_cache_has_no_links_and_takes_the_same_skills(tiny_folder, tiny_writer, tmp_path, monkeypatch):
    commit = "0" * 40
    snapshot = tmp_path / "cache" / "models--someone--tiny" / "snapshots" / commit
    snapshot.mkdir(parents=True)
    for file in tiny_folder.iterdir():
        (snapshot / file.name).symlink_to(file)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    assert run("download", "--model", f"someone/tiny@{commit}", "-o", tmp_path / "copy").exit_code == 0
    assert not any(file.is_symlink() for file in (tmp_path / "copy").iterdir())
    monkeypatch.setenv("PENSKILL_MODEL", str(tmp_path / "copy"))
    skill = tiny_writer.learn([("a", "b")])
    copied = penskill.load(precision="fp32", device="cpu")
    assert_same_outputs(copied.generate("a", skill), tiny_writer.generate("a", skill))


def test_a_failed_download_leaves_nothing(space_folder, tmp_path):
    for model, message in ((tmp_path / "mistyped", "There is no folder"), (space_folder, "is not a backbone")):
        result = run("download", "--model", model, "-o", tmp_path / "copy")
        assert result.exit_code == 1 and message in result.stderr
        assert not list(tmp_path.iterdir())


def test_export_names_the_backbone_and_refuses_another_model(space_writer, space_folder, tiny_folder, tmp_path):
    space_writer.learn([("a", "b")], method="infer").save(tmp_path / "a.skill")
    refused = run("export", tmp_path / "a.skill", "-o", tmp_path / "out", "--model", tiny_folder)
    assert refused.exit_code == 1 and "was learnt on" in refused.stderr and not (tmp_path / "out").exists()
    done = run("export", tmp_path / "a.skill", "-o", tmp_path / "out", "--model", space_folder)
    assert done.exit_code == 0 and "Learning again" in done.stderr
    config = json.loads((tmp_path / "out" / "adapter_config.json").read_bytes())
    assert config["base_model_name_or_path"] == str(tiny_folder.resolve())
