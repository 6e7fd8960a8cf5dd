"""Starting an engine's server with a key of its own, and without the optional flags that it turns out not to know."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain

from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.server.keys import without_secrets
from dflash_core.engines.server.launcher import StartError, answers, launched
from dflash_core.runs.reporter import Reporter


@contextmanager
def started(
    engine: ServerEngine,
    command: list[str],
    purpose: str,
    reporter: Reporter,
    optional_flags: Mapping[str, tuple[str, ...]] | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields the URL of the healthy server, and its key. `optional_flags` are added to the engine's own."""
    key, name = secrets.token_hex(24), f"{engine.label} ({purpose})"
    launch = engine.with_key(without_secrets(command), key, reporter.scratch)
    environment = {**engine.environment, **launch.environment}
    optional, url = {**engine.optional_flags, **(optional_flags or {})}, None
    with ExitStack() as stack:
        while url is None:
            whole = [*launch.command, *chain(*optional.values())]
            try:
                url = stack.enter_context(launched(whole, environment, name, reporter, key))
            except StartError as error:
                if not (refused := [word for word in optional if word in str(error)]):
                    raise
                del optional[refused[0]]
        if answers(url + engine.keyed_path):
            reporter.note(
                f"{engine.label} answers without the key that it was given, so other users of this machine can use "
                "it. Does its command pass its environment on?"
            )
        yield url, key
