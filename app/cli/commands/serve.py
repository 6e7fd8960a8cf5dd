"""`serve`."""

import json
import os
import socket
import threading
import time
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.hosts import is_loopback
from dflash_core.monitoring.kind import resume_monitors
from dflash_core.settings import current_settings, use_settings
from dflash_core.store.receiving import expire_parts
from dflash_core.store.runs import active_runs
from dflash_core.store.tab_state import expire_tab_states
from dflash_lens.app.cli.options import TrustRemoteCode
from dflash_lens.app.cli.output import say

EVERY_ADDRESS = ("0.0.0.0", "::")


def serve(
    host: Annotated[str, Option(help="Any address but loopback shares the dashboard.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8501,
    base_path: Annotated[str, Option(metavar="PATH", help="Serve under this path, behind a reverse proxy.")] = "",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME[:PORT]", help="A name that users reach it by. This shares it too.")
    ] = None,
    allow_folder: Annotated[
        list[str] | None, Option(metavar="DIR", help="A folder that users may read and export to when it is shared.")
    ] = None,
    allow_url: Annotated[
        list[str] | None, Option(metavar="URL", help="A running engine that users may attach to when it is shared.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    open_browser: Annotated[bool, Option("--open", help="Open it in the browser.")] = False,
) -> None:
    """Serve the dashboard."""
    from dflash_lens.app import sign_in
    from dflash_lens.app.gate import Access
    from dflash_lens.app.server import run_server  # Loads Streamlit, which `--help` does not need.

    proxies = frozenset(name.lower().split("://")[-1].strip("/") for name in allow_host or [])
    settings = current_settings()
    given = settings.token.get_secret_value()
    is_shared = bool(given or proxies or allow_folder or allow_url) or not is_loopback(host) or settings.shared
    token = sign_in.checked_token(given, sign_in.TOKEN_VARIABLE) if given else sign_in.kept_token()
    use_settings(
        shared=is_shared,
        allowed_folders=json.dumps([*settings.allowed_folders, *_existing_folders(allow_folder or [])], default=str),
        allowed_urls=" ".join([*settings.allowed_urls, *(allow_url or [])]),
        trust_remote_code=trust_remote_code or settings.trust_remote_code,
    )
    _require_free(host, port)

    active_runs()  # A store that cannot be used is better reported here than on every page.
    expire_parts()
    expire_tab_states()
    resume_monitors()

    machine = socket.gethostname().lower()
    names = {machine, machine.partition(".")[0], host.lower(), *(name.partition(":")[0] for name in proxies)}
    access = Access(
        token=token,
        host_names=frozenset(names if is_shared else ()),
        proxies=proxies,
        base_path=f"/{base_path.strip('/')}".rstrip("/"),
    )
    shown_host = machine if host in EVERY_ADDRESS else f"[{host}]" if ":" in host else host
    address = f"http://{shown_host}:{port}{access.base_path}/"
    link = f"{address}?token={token}"
    if given:
        say(f"DFlash Lens is at {address}?token=${sign_in.TOKEN_VARIABLE}")
    elif sign_in.is_output_a_shared_log():
        say(f"DFlash Lens is at {address}?token=TOKEN")
        say(f"Other users can read this log, so the token is only in {sign_in.token_file()}.")
    else:
        say(f"DFlash Lens is at {link}")
    if open_browser:
        page = sign_in.redirecting_page(link, port)
        threading.Thread(target=_open_when_up, args=(host, port, page), daemon=True).start()
    run_server(host, port, access)


def _existing_folders(folders: list[str]) -> list[Path]:
    paths = [pasted_path(folder) for folder in folders]
    if missing := [path for path in paths if not path.is_dir()]:
        raise InputError(f"--allow-folder {missing[0]} is not a folder.")
    return paths


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None


def _open_when_up(host: str, port: int, page: Path) -> None:
    for _ in range(100):
        try:
            socket.create_connection(("localhost" if host in EVERY_ADDRESS else host, port), timeout=1).close()
        except OSError:
            time.sleep(0.2)
        else:
            webbrowser.open(page.as_uri())
            return
