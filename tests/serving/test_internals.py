"""Each of these fails if a library changes a private name that we rely on."""

import re
from importlib import resources

import bentoml
import pytest
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from uvicorn.config import HTTP_PROTOCOLS

from nilm_serving import internals
from nilm_serving.service import create_service


def test_private_names_are_used_in_one_file():
    files = resources.files("nilm_serving").rglob("*.py")
    private = re.compile(r"^\s*(from|import) (_[a-z]|[\w.]*\._[a-z])", re.MULTILINE)
    assert [file.name for file in files if private.search(file.read_text())] == ["internals.py"]


def test_the_timeout_alone_is_removed():
    app = bentoml.service(type("Empty", (), {})).to_asgi()
    before = {each.cls.__name__ for each in app.user_middleware}
    internals.remove_timeout(app)
    assert before - {each.cls.__name__ for each in app.user_middleware} == {"TimeoutMiddleware"}


def test_the_service_runs_without_the_timeout(trained, monkeypatch):
    monkeypatch.setitem(HTTP_PROTOCOLS, "auto", HTTP_PROTOCOLS["auto"])  # put back afterwards
    monkeypatch.setattr("nilm_serving.gate.Gate", lambda app, **_: app)
    layers = {each.cls.__name__ for each in create_service(trained.model).to_asgi().user_middleware}
    assert layers
    assert "TimeoutMiddleware" not in layers


def test_telemetry_goes_off_though_bentoml_has_read_its_setting(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("BENTOML_DO_NOT_TRACK")
        internals.reread_telemetry_setting()
        was_off = do_not_track()
    internals.reread_telemetry_setting()
    assert (was_off, do_not_track()) == (False, True)


def test_a_build_asks_for_uv_only_through_the_name_that_we_replace(monkeypatch, tmp_path):
    from bentoml._internal import configuration

    monkeypatch.setattr(configuration, "get_uv_command", configuration.get_uv_command)  # put back afterwards
    monkeypatch.setattr("shutil.which", lambda name: pytest.fail(f"BentoML looked for {name}"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "empty.py").write_text("import bentoml\n@bentoml.service\nclass Empty: ...\n")
    bento = internals.build_unsaved("1", {"A": "b"}, service="empty:Empty", python={"lock_packages": False})
    assert [(each.name, each.value) for each in bento.info.envs] == [("A", "b")]
    assert "empty" not in {each.tag.name for each in bentoml.list()}
