"""The upload protocol, spoken as the page speaks it. tests/browser/ has the page itself."""

import errno
import hashlib
import os
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from dflash_core.checkpoint.digest import known_checkpoint_digest
from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from dflash_core.store import library, receiving, runs, uploads
from dflash_core.store.clearing import remove_from_library
from dflash_core.store.run_record import Ending, Status
from dflash_lens.app.upload_routes import TOKEN_HEADER, upload_routes, upload_token

CHUNK = 65536


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(receiving, "CHUNK_BYTES", CHUNK)
    app = Starlette(routes=upload_routes())
    return TestClient(app, base_url="http://localhost/api/uploads/", headers={TOKEN_HEADER: upload_token()})


class Sender:
    """Offers one file with a drafter's header and weights of its own."""

    def __init__(self, client, drafter, path="model.safetensors"):
        blank = drafter.read_bytes()
        start = 8 + int.from_bytes(blank[:8], "little")
        self.client, self.data = client, blank[:start] + os.urandom(len(blank) - start)
        self.chunks = [self.data[i : i + CHUNK] for i in range(0, len(self.data), CHUNK)]
        offer = [{"path": path, "size": len(self.data), "fingerprint": "the same for all"}]
        self.id = client.post("http://localhost/api/uploads", json=offer).json()["id"]
        client.put(f"{self.id}/0/head", content=self.data[:CHUNK])
        self.location = client.post(f"{self.id}/register").json()["location"]

    def send(self, numbers=None):
        self.client.post(f"{self.id}/reserve").raise_for_status()
        for number in range(len(self.chunks)) if numbers is None else numbers:
            answer = self.client.put(f"{self.id}/0/{number}", content=self.chunks[number])
        return answer

    def finish(self):
        return self.client.post(f"{self.id}/finish", json={0: list(map(zlib.crc32, self.chunks))})

    @property
    def stored(self):
        return uploads.load_upload(self.id).whole(0)


def test_tables_open_before_any_weight_and_the_file_appears_only_when_whole(client, drafter):
    sender = Sender(client, drafter)
    checkpoint = open_model(sender.location)
    assert (len(checkpoint.tensors), "Only the headers" in checkpoint.why_unrunnable) == (25, True)
    sender.send([0, 1])
    assert (sender.finish().status_code, sender.stored.exists()) == (422, False)
    sender.send()
    assert sender.finish().is_success
    assert sender.stored.read_bytes() == sender.data
    assert known_checkpoint_digest(open_model(sender.location)) == hashlib.sha256(sender.data).hexdigest()


def test_two_checkpoints_with_one_name_header_and_size_are_never_spliced(client, drafter):
    Sender(client, drafter).send([0, 1])
    second = Sender(client, drafter)
    second.send(range(2, len(second.chunks)))
    assert "differs from what the browser read" in second.finish().json()["error"]
    assert not second.stored.exists()


def test_a_finished_upload_is_never_written_again(client, drafter):
    first = Sender(client, drafter)
    first.send(), first.finish()
    assert client.put(f"{first.id}/0/0", content=bytes(CHUNK)).status_code == 422
    second = Sender(client, drafter)
    second.send(), second.finish()
    assert (first.stored.read_bytes(), second.stored.read_bytes()) == (first.data, second.data)


def test_every_route_needs_the_token(client):
    for route in upload_routes():
        path = route.path_format.format(upload_id="0" * 16, number=0, chunk=0)
        for token in ("", "wrong"):
            method = min(route.methods)
            assert client.request(method, f"http://localhost{path}", headers={TOKEN_HEADER: token}).status_code == 403


@pytest.mark.parametrize(
    "path", ["../../../escape.safetensors", "/tmp/escape.safetensors", "..\\..\\escape.safetensors"]
)
def test_the_client_never_chooses_a_server_path(client, drafter, home, path):
    sender = Sender(client, drafter, path)
    sender.send(), sender.finish()
    assert sender.stored.resolve() == home / "uploads" / sender.id / "files" / "escape.safetensors"


def test_quota_and_free_space_are_checked_first(client, drafter, monkeypatch):
    sender = Sender(client, drafter)
    monkeypatch.setenv("DFLASH_LENS_UPLOAD_QUOTA_GB", "0.0001")
    assert "100 kB quota" in client.post(f"{sender.id}/reserve").json()["error"]
    monkeypatch.delenv("DFLASH_LENS_UPLOAD_QUOTA_GB")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=receiving.SPARE_BYTES + 1000))
    assert "disk has 1 kB to spare" in client.post(f"{sender.id}/reserve").json()["error"]


def test_a_full_disk_harms_nothing_and_the_upload_resumes(client, drafter, monkeypatch):
    sender = Sender(client, drafter)
    sender.send([0])
    opened = Path.open

    def full(path, mode="r", *arguments, **options):
        if mode == "r+b":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        assert "disk is full" in sender.send([1]).json()["error"]
    sender.send(range(1, len(sender.chunks)))
    assert sender.finish().is_success
    assert sender.stored.read_bytes() == sender.data


def test_abandoned_parts_expire_but_the_headers_stay(client, drafter):
    sender = Sender(client, drafter)
    sender.send([0])
    part = uploads.load_upload(sender.id).part(0)
    receiving.expire_parts()
    assert part.exists()
    os.utime(part, (0, 0))
    receiving.expire_parts()
    assert (part.exists(), len(open_model(sender.location).tensors)) == (False, 25)


def test_the_library_deletes_only_uploads_that_no_job_uses(client, drafter):
    sender = Sender(client, drafter)
    sender.send(), sender.finish()
    stored = sender.stored
    library.remember(str(drafter), "pointed at", "dflash", 1)
    library.describe(sender.location, "step 900", "the good one")
    assert open_model(sender.location).name == "step 900"
    run = runs.create_run("benchmark", sender.location, None, "{}", [sender.location])
    with pytest.raises(InputError, match=f"Run {run} is using this upload"):
        remove_from_library(sender.location)
    runs.end_run(run, Ending(Status.STOPPED))
    for entry in library.library():
        remove_from_library(entry.location)
    assert (library.library(), stored.exists(), drafter.exists()) == ([], False, True)
