"""A small Hugging Face hub on loopback, for the real client."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "team/tiny"


def file_hash(path, content):
    """As on the hub, weights are in LFS and have a SHA-256, and other files have git's hash."""
    if path.endswith((".safetensors", ".bin")):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class StandInHub(ThreadingHTTPServer):
    """Holds one repository, `NAME`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.downloads = {}, {}, []
        self.gated, self.lists_hashes, self.requests_to_limit = False, True, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def commit(self, files, branch="main"):
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit], self.branches[branch] = files, commit
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.requests_to_limit:
            hub.requests_to_limit -= 1
            return self.answer(429, headers={"Retry-After": "0"})
        _, found, rest = path.partition(f"/{NAME}")
        if not found:
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        _, kind, revision, *parts = (rest or "/revision/main").split("/")
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve":
            return self.send_file(commit, "/".join(parts))
        return self.send_listing(commit, as_tree=kind == "tree")

    do_HEAD = do_GET

    def send_file(self, commit, path):
        if self.server.gated:
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if self.command == "GET":
            self.server.downloads.append(path)
        content = self.server.commits[commit][path]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{file_hash(path, content)}"'}
        return self.answer(200, content, headers)

    def send_listing(self, commit, as_tree):
        entries = []
        for path, content in self.server.commits[commit].items():
            digest, size = file_hash(path, content), len(content)
            entry = {"type": "file", "path": path, "rfilename": path, "size": size, "oid": digest}
            if self.server.lists_hashes:
                entry["blobId"] = digest[:40]
                if len(digest) == 64:
                    entry["lfs"] = {"oid": digest, "sha256": digest, "size": size, "pointerSize": 1}
            entries.append(entry)
        listing = entries if as_tree else {"id": NAME, "sha": commit, "siblings": entries}
        self.answer(200, json.dumps(listing).encode())

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
