"""The web server: Streamlit, our own routes, and the gate before both."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route

from dflash_lens.app.charts.style import DRAFTER
from dflash_lens.app.file_route import file_route
from dflash_lens.app.gate import Access, Gate
from dflash_lens.app.upload_routes import upload_routes

# It must not lie beside pages/, or Streamlit's automatic page discovery takes over.
ENTRY_SCRIPT = Path(__file__).with_name("dashboard.py")
SMALL_UPLOAD_MB = 100


def _plotly_script(_request: Request) -> FileResponse:
    script = str(files("plotly") / "package_data" / "plotly.min.js")
    return FileResponse(script, media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})


def run_server(host: str, port: int, access: Access) -> None:
    routes = [
        Route(f"{access.base_path}/api/plotly.js", _plotly_script),
        file_route(access.base_path),
        *upload_routes(access.base_path),
    ]
    options: dict[str, Any] = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": access.base_path.strip("/"),
        "server.headless": True,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": SMALL_UPLOAD_MB,
        # Streamlit looks this machine's public address up for an origin that it does not know, and for its greeting.
        "server.corsAllowedOrigins": [f"{scheme}://{name}" for name in access.proxies for scheme in ("http", "https")],
        "logger.hideWelcomeMessage": True,
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "client.showErrorDetails": "type",
        "client.showErrorLinks": False,
        "client.disableDataExport": True,  # Its CSV would not keep text from being read as formulas.
        "global.disableWidgetStateDuplicationWarning": True,  # A remembered value takes the place of a default.
        "runner.fastReruns": False,  # With it, a second click drops a first that has not been acted on yet.
        "runner.magicEnabled": False,
        "runner.postScriptGC": False,  # It costs a tenth of a core for each tab that is polling.
        "theme.light.primaryColor": DRAFTER,
        "theme.dark.primaryColor": DRAFTER,
        "theme.paddingTop": "0.25rem",
        "theme.sidebar.paddingTop": "1rem",
        "theme.metricValueFontSize": "1.7rem",
        "theme.headingFontSizes": ["2rem", "1.5rem", "1.2rem"],
    }
    st.App(ENTRY_SCRIPT, routes=routes, middleware=[Middleware(Gate, access=access)]).run(config=options)
