"""A stand-in for the Hugging Face Hub on loopback, serving folders as repositories."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

COMMIT, LATER_COMMIT = "a" * 40, "b" * 40
TOKEN = "hf_a_secret_for_the_test"


def hub_handler(repositories, sent, pushed=None):
    """`repositories` maps `owner/name` to a folder. `sent` counts the bytes that went out, by file name.

    Once any have, the branches move on to a commit with the files of the `pushed` folder.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(self.path.partition("?")[0])
            route = re.fullmatch(r"(?:/api/\w+|/datasets)?/([^/]+/[^/]+)/(tree|resolve)/([^/]+)/?(.*)", path)
            repository, verb, revision, name = route.groups() if route else (None,) * 4
            if repository not in repositories:
                return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
            if revision not in ("main", "v2", COMMIT):
                return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
            has_moved = pushed and sent.total() and revision != COMMIT
            folder, commit = (pushed, LATER_COMMIT) if has_moved else (repositories[repository], COMMIT)
            if verb == "tree":
                if not (folder / name).is_dir():
                    return self.answer(404, b"{}", {"X-Error-Code": "EntryNotFound"})
                inside = (folder / name).glob("**/*" if "recursive=true" in self.path.lower() else "*")
                files = [
                    {"type": "file", "path": str(p.relative_to(folder)), "size": p.stat().st_size, "oid": "0"}
                    for p in inside
                    if p.is_file()
                ]
                return self.answer(200, json.dumps(files).encode(), {})
            if "gated" in repository and self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.answer(401, b"{}", {"X-Error-Code": "GatedRepo"})
            data = (folder / name).read_bytes()
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                data = data[int(span[1]) : int(span[2]) + 1]
            sent[name] += len(data) if self.command == "GET" else 0
            return self.answer(206 if span else 200, data, headers)

        do_HEAD = do_GET

        def answer(self, status, body, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler
