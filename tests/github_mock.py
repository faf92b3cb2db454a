"""The part of GitHub's REST API that the workflows use, on the loopback address, with its paging and its limits."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

REPOSITORY, TOKEN, BOT = "acme/kernels", "dummy-token", "github-actions[bot]"
LONGEST_COMMENT = 65_536
_BASE = f"/repos/{REPOSITORY}"
_NEEDS = {"pulls": "pull-requests", "issues": "pull-requests", "actions": "actions", "statuses": "statuses"}


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pulls, self.comments, self.artifacts, self.statuses = [], [], [], []
        self.permissions = {}
        """Those of the job that is running."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def add_comment(self, pull, login, body):
        self.comments.append({"id": len(self.comments) + 1, "pull": pull, "user": {"login": login}, "body": body})

    def add_artifact(self, run, name, data):
        assert (run, name) not in [(each["run"], each["name"]) for each in self.artifacts], f"{name} collides"
        self.artifacts.append({"id": len(self.artifacts) + 1, "run": run, "name": name, "data": data})
        return f"{self.url}/{REPOSITORY}/actions/runs/{run}/artifacts/{len(self.artifacts)}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _handle(self):
        github, path = self.server, urlsplit(self.path).path
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if found := re.fullmatch(r"/download/(\d+)", path):
            return self._reply(200, github.artifacts[int(found[1]) - 1]["data"])
        parts = path.removeprefix(_BASE).split("/")[1:]
        granted = github.permissions.get(_NEEDS.get(parts[0]))
        if TOKEN not in self.headers.get("Authorization", "") or granted not in (
            "write",
            self.command == "GET" and "read",
        ):
            return self._reply(403, {"message": "Resource not accessible by integration"})
        if len(sent.get("body", "")) > LONGEST_COMMENT:
            return self._reply(422, {"message": "Body is too long (maximum is 65536 characters)"})
        match self.command, *parts:
            case "GET", "pulls":
                return self._page(github.pulls)
            case "GET", "issues", pull, "comments":
                return self._page([each for each in github.comments if each["pull"] == int(pull)])
            case "GET", "actions", "runs", run, "artifacts":
                ours = [each for each in github.artifacts if each["run"] == int(run)]
                return self._page([{"id": a["id"], "name": a["name"], "expired": False} for a in ours], "artifacts")
            case "GET", "actions", "artifacts", number, "zip":
                return self._reply(302, b"", Location=f"{github.url}/download/{number}")
            case "POST", "issues", pull, "comments":
                github.add_comment(int(pull), BOT, sent["body"])
            case "PATCH", "issues", "comments", number:
                github.comments[int(number) - 1]["body"] = sent["body"]
            case "POST", "statuses", commit:
                github.statuses.append((commit, sent["context"], sent["state"]))
            case _:
                return self._reply(404, {"message": "Not Found"})
        return self._reply(200, {})

    do_GET = do_POST = do_PATCH = _handle

    def _page(self, items, key=None):
        path, query = urlsplit(self.path).path, {k: v[0] for k, v in parse_qs(urlsplit(self.path).query).items()}
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        following = f'<{self.server.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        some = items[(page - 1) * size : page * size]
        self._reply(200, {key: some} if key else some, **{"Link": following} if page * size < len(items) else {})

    def _reply(self, status, content, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        kind = "application/zip" if data is content else "application/json"
        for name, value in (headers | {"Content-Type": kind, "Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
