"""As much of the Hugging Face Hub's protocol as its client needs, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "hf_test"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # name: {revision: {file: bytes}}
        self.private, self.gated = set(), set()
        self.large_files = {}
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, content=b"", status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    @property
    def logged_in(self):
        return self.headers["Authorization"] == f"Bearer {TOKEN}"

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def do_GET(self):
        hub = self.server
        if (repo := self.path.removeprefix("/api/models/")) in hub.repos:
            return self.reply({"id": repo, "private": repo in hub.private})
        if not (parts := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)):
            return self.reply(status=404)
        hub.requests.append((self.command, self.headers["User-Agent"]))
        repo, revision, file = map(unquote, parts.groups())
        if repo not in hub.repos or (repo in hub.private and not self.logged_in):
            return self.reply(status=401, X_Error_Code="RepoNotFound")
        if repo in hub.gated:
            return self.reply(status=403, X_Error_Code="GatedRepo")
        if (files := hub.repos[repo].get(revision)) is None:
            return self.reply(status=404, X_Error_Code="RevisionNotFound")
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        if file not in files:
            return self.reply(status=404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        tag = hashlib.sha256(files[file]).hexdigest()
        return self.reply(files[file], ETag=f'"{tag}"', X_Repo_Commit=commit)

    do_HEAD = do_GET

    def do_PUT(self):
        content = self.body()
        self.server.large_files[hashlib.sha256(content).hexdigest()] = content
        self.reply()

    def do_POST(self):
        hub = self.server
        requests = [json.loads(line) for line in self.body().splitlines()]
        request = requests[0]
        if not self.logged_in:
            return self.reply(status=401)
        if self.path == "/api/repos/create":
            repo = f"{request['organization']}/{request['name']}"
            if repo in hub.repos:
                return self.reply({"url": f"{hub.url}/{repo}"}, status=409)
            hub.repos[repo] = {"main": {}}
            if request.get("private") or request.get("visibility") == "private":
                hub.private.add(repo)
            return self.reply({"url": f"{hub.url}/{repo}"})
        if "/preupload/" in self.path:
            modes = {True: "regular", False: "lfs"}
            files = [
                {**file, "uploadMode": modes[file["path"].endswith(".md")], "shouldIgnore": False}
                for file in request["files"]
            ]
            return self.reply({"files": files})
        if self.path.endswith("/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{hub.url}/upload"}}}
            return self.reply({"objects": [entry | upload for entry in request["objects"]]})
        if parts := re.fullmatch(r"/api/models/(.+)/commit/main", self.path):
            for entry in (line["value"] for line in requests[1:]):
                content = hub.large_files.get(entry.get("oid")) or base64.b64decode(
                    entry["content"]
                )
                hub.repos[parts[1]]["main"][entry["path"]] = content
            url = f"{hub.url}/{parts[1]}/commit/{'0' * 40}"
            return self.reply({"commitUrl": url, "commitOid": "0" * 40})
        return self.reply({}, status=200 if self.path == "/api/validate-yaml" else 404)
