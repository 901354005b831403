"""A server on this machine that answers for a folder of repositories as Hugging Face's hub does."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlparse(self.path).path)
        server.requests.append(f"{self.command} {path}")
        repository, kind, name = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/?([^/]*)/?[^/]*/?(.*)", path).groups()
        folder = server.root / repository
        files = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
        if not files:
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif kind == "tree":
            entries = [{"type": "file", "path": f, "size": (folder / f).stat().st_size, "oid": COMMIT} for f in files]
            self.answer(200, {}, json.dumps(entries).encode())
        elif kind != "resolve":
            facts = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
            self.answer(200, {}, json.dumps(facts).encode())
        elif server.gated:
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        elif name not in files:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        else:
            body = (folder / name).read_bytes()
            tag = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
            self.answer(200, tag, body[:-1] + b"!" if server.damages and name.endswith("tensors") else body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


@contextmanager
def local_hub(folder, monkeypatch):
    """It serves `folder`/hub, and this process's library uses it, with an empty cache and no token."""
    from huggingface_hub import constants, hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.requests, server.gated, server.damages = folder / "hub", [], False, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
