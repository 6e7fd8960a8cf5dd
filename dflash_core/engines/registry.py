"""The one list of engines."""

from collections.abc import Sequence

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.config.config import Config
from dflash_core.engines.asking.ask import ask, reads
from dflash_core.engines.builtin import Builtin, Replay
from dflash_core.engines.engine import Engine
from dflash_core.engines.llamacpp import LlamaCpp
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.sglang import Sglang
from dflash_core.engines.vllm import Vllm
from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.pair.pair import Pair
from dflash_core.review.answer import Answer

VLLM = Vllm()
SERVERS: list[ServerEngine] = [VLLM, Sglang(), LlamaCpp()]
BUILTIN, REPLAY = Builtin(alternatives=SERVERS), Replay(alternatives=SERVERS)
ENGINES: dict[str, Engine] = {each.name: each for each in (BUILTIN, REPLAY, *SERVERS)}


def engine_named(name: str) -> Engine:
    if name not in ENGINES:
        raise InputError(f"Engine must be one of {', '.join(ENGINES)}, not {format_value(name, 60)}.", "--engine")
    return ENGINES[name]


def ask_servers(
    pair: Pair, config: Config | None, names: Sequence[str] | None = None, progress: Progress = no_progress
) -> dict[str, Answer]:
    """Ask those that are named, or else all that read the drafter's format."""
    servers = {server.name: server for server in SERVERS}
    if unknown := [name for name in names or () if name not in servers]:
        raise InputError(f"Only {', '.join(servers)} can be asked, not {format_value(unknown[0], 60)}.", "--engine")
    answers = {}
    for name in names or [name for name, server in servers.items() if reads(server, pair)]:
        progress(f"Asking {servers[name].label}", None)
        answers[name] = ask(servers[name], pair, config)
    return answers
