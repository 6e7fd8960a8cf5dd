import pytest


@pytest.fixture
def served(monkeypatch):
    """What `serve` would have started the server with. Nothing listens."""
    calls = []
    monkeypatch.setattr("dflash_lens.app.server.run_server", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr("dflash_lens.app.cli.commands.serve._require_free", lambda *_: None)
    return calls
