"""The gate, before a real dashboard on loopback."""

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from dflash_lens.app.cli import main
from scripts.dashboard import Dashboard
from tests.support.files import make_drafter

GUARDED = ("/", "/config", "/_stcore/metrics", "/media/config.json", "/api/plotly.js", "/api/uploads/a/0/0")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    with Dashboard("--allow-host", "lens.test", base_path="/lens", DFLASH_LENS_HOME=home) as dashboard:
        yield dashboard


def status(dashboard, path="/", **headers):
    return httpx2.get(dashboard.url + path, headers=headers, trust_env=False).status_code


def socket_opens(dashboard, origin=None, **headers):
    url = dashboard.url.replace("http", "ws") + "/_stcore/stream"
    try:
        with connect(url, origin=origin, additional_headers=headers, subprotocols=["streamlit"], proxy=None):
            return True
    except InvalidStatus:
        return False


def test_everything_but_the_health_check_needs_the_token(shared):
    assert {status(shared, path) for path in (*GUARDED, "/?token=wrong")} == {401}
    assert (status(shared, "/_stcore/health"), socket_opens(shared)) == (200, False)
    bearer = {"Authorization": f"Bearer {shared.token}"}
    assert (status(shared, "/_stcore/metrics", **bearer), socket_opens(shared, **bearer)) == (200, True)


def test_the_printed_link_moves_the_token_into_a_cookie(shared):
    with httpx2.Client(trust_env=False) as client:
        answer = client.get(shared.link("config", token=shared.token, bare=1))
        assert (answer.status_code, answer.headers["location"]) == (303, "/lens/config?bare=1")
        assert "HttpOnly" in answer.headers["set-cookie"]
        assert client.get(shared.url + "/api/plotly.js").status_code == 200


def test_other_hosts_and_origins_are_refused_even_with_the_token(shared):
    bearer = {"Authorization": f"Bearer {shared.token}"}
    assert (status(shared, Host="rebound.test", **bearer), status(shared, Host="lens.test", **bearer)) == (403, 200)
    for origin, is_allowed in (("https://lens.test", True), ("http://127.0.0.1:1", False), ("null", False)):
        assert (status(shared, Origin=origin, **bearer) == 200) == is_allowed
        assert socket_opens(shared, origin, **bearer) == is_allowed


def test_on_loopback_the_token_is_needed_too_and_outlives_a_restart():
    with Dashboard() as own, httpx2.Client(trust_env=False) as browser:
        assert (status(own), socket_opens(own, own.url)) == (401, False)
        assert browser.get(bookmark := own.link()).status_code == 303
        own.kill()
        own.start()
        assert (own.link(), browser.get(own.url).status_code) == (bookmark, 200)
        bearer = {"Authorization": f"Bearer {own.token}"}
        assert status(own, Host="localhost:9999", Origin="http://localhost:9999", **bearer) == 200  # A tunnel's port.
        assert status(own, Host="rebound.test", **bearer) == 403 and not socket_opens(
            own, "http://localhost:1", **bearer
        )
        assert own.log.read_text().count(own.token) == 2


def test_any_other_address_gets_a_token_and_no_folders(served, drafter, capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--host", "0.0.0.0"])
    printed = capsys.readouterr().err
    assert f"?token={served[0][2].token}" in printed and len(served[0][2].token) >= 32
    with pytest.raises(InputError, match="allow"):
        open_model(str(drafter))


def test_only_allowed_folders_are_reached(tmp_path, monkeypatch):
    inside, outside = make_drafter(tmp_path / "models" / "a"), make_drafter(tmp_path / "models-private")
    (tmp_path / "models" / "folder-link").symlink_to(outside.parent)
    (tmp_path / "models" / "b").mkdir()
    (tmp_path / "models" / "b" / "model.safetensors").symlink_to(outside)
    repository = tmp_path / "models" / "models--a--b"
    blob, snapshot = make_drafter(repository / "blobs"), repository / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    monkeypatch.setenv("DFLASH_LENS_SHARED", "1")
    monkeypatch.setenv("DFLASH_LENS_ALLOWED_FOLDERS", str(tmp_path / "models"))
    assert open_model(str(inside)).parameters == open_model(str(snapshot)).parameters == 90_560
    for path in ("models-private", "models/../models-private", "models/folder-link", "models/b", "absent"):
        with pytest.raises(InputError, match="allow"):
            open_model(f"{tmp_path}/{path}")
    monkeypatch.setenv("DFLASH_LENS_ALLOWED_FOLDERS", str(snapshot))
    assert open_model(str(snapshot)).parameters == 90_560
