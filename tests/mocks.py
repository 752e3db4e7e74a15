"""Stand-ins for the Hub, GitHub and OpenAI's Batch API, on loopback."""

import email
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40


@contextmanager
def serving(service):
    """Give `service` a `url`. Its `answer` returns the status, the body and further headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            content = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            address = urlsplit(self.path)
            service.requests.append((self.command, unquote(address.path)))
            status, body, headers = service.answer(
                self.command, unquote(address.path), parse_qs(address.query), self.headers, content
            )
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = respond

        def log_message(self, *_):
            return

    service.requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        # `shutdown` waits for the next poll, which by default is half a second away.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


class Hub:
    """Serves folders as repositories: {"org/model": folder, "datasets/org/data": folder}."""

    def __init__(self, repositories, gated=()):
        self.repositories, self.gated = repositories, gated

    def environment(self, cache):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache),
            "ATTRIFLOW_WARM_SOCKET": "",  # A server of its own, since the Hub's client reads these on import.
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
        }

    def downloads(self):
        return {path.rpartition("/")[2] for verb, path in self.requests if verb == "GET" and "/resolve/" in path}

    def answer(self, verb, path, query, headers, content):
        found = re.fullmatch(r"/(api/)?(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/([^/]+)(?:/[^/]+/?(.*))?)?", path)
        if not found or found[2] not in self.repositories:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        _, name, action, file = found.groups()
        folder = self.repositories[name]
        if name in self.gated and action in ("resolve", "auth-check") and not headers.get("Authorization"):
            return 401, {}, {"X-Error-Code": "GatedRepo"}
        entries = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*"))}
        if action == "resolve":
            if file not in entries or entries[file].is_dir():
                return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            return 200, entries[file].read_bytes(), {"X-Repo-Commit": COMMIT, "ETag": f'"{_oid(entries[file])}"'}
        if action == "tree":
            if file and file not in entries:
                return 404, {}, {"X-Error-Code": "EntryNotFound"}
            deep = query.get("recursive", [""])[0].lower() == "true"
            below = [n for n in entries if n.startswith(file) and n != file] if deep else []
            below = below or [n for n in entries if n.rpartition("/")[0] == (file or "")]
            return 200, [_entry(n, entries[n]) for n in below], {}
        if action == "paths-info":
            asked = parse_qs(content.decode()).get("paths") or json.loads(content)["paths"]
            return 200, [_entry(n, entries[n]) for n in asked if n in entries], {}
        siblings = [{"rfilename": n} for n, p in entries.items() if p.is_file()]
        return 200, {"id": name.removeprefix("datasets/"), "sha": COMMIT, "siblings": siblings}, {}


def _oid(path):
    return hashlib.sha1(path.read_bytes() if path.is_file() else bytes(path)).hexdigest()


def _entry(name, path):
    return {
        "type": "file" if path.is_file() else "directory",
        "path": name,
        "oid": _oid(path),
        "size": path.stat().st_size,
    }


class BatchApi:
    """Ranks a text's words by length. `fates` says how each batch ends, and `outcome` what becomes of a request."""

    KEY = "secret-key"

    def __init__(self, fates=(), outcome=lambda batch, number, text: 200):
        self.fates, self.outcome = list(fates), outcome
        self.files, self.batches, self.billed = {}, [], []
        self.finished = True
        self.loses_answer = False

    def environment(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": self.KEY}

    def answer(self, verb, path, query, headers, content):
        if headers["Authorization"] != f"Bearer {self.KEY}":
            return 401, {"error": {"message": f"Wrong key {headers['Authorization']}"}}, {}
        if (verb, path) == ("POST", "/v1/files"):
            form = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content)
            (upload,) = (part.get_payload(decode=True) for part in form.get_payload() if part.get_filename())
            return 200, {"id": self._keep(upload), "created_at": len(self.files)}, {}
        if (verb, path) == ("POST", "/v1/batches"):
            self.batches.append(self._run(json.loads(content)["input_file_id"]))
            return (500, {}, {}) if self.loses_answer else (200, self.batches[-1] | {"status": "validating"}, {})
        if path == "/v1/batches":
            return 200, {"data": self.batches[::-1], "has_more": False}, {}
        if found := re.fullmatch(r"/v1/batches/batch-(\d+)", path):
            return 200, self.batches[int(found[1])] | ({} if self.finished else {"status": "in_progress"}), {}
        if found := re.fullmatch(r"/v1/files/(.*)/content", path):
            return 200, self.files[found[1]], {}
        return 404, {}, {}

    def _keep(self, content):
        name = f"file-{len(self.files)}"
        self.files[name] = content
        return name

    def _run(self, file):
        index = len(self.batches)
        fate = self.fates[index] if index < len(self.fates) else "completed"
        batch = {"id": f"batch-{index}", "input_file_id": file, "created_at": len(self.files), "status": fate}
        if fate == "failed":
            return batch | {"errors": {"data": [{"code": "token_limit_exceeded", "message": "Too many are queued."}]}}
        requests = [json.loads(line) for line in self.files[file].splitlines()]
        lines = [{"custom_id": r["custom_id"], **self._reply(index, n, r["body"])} for n, r in enumerate(requests)]
        for key, wanted in (("output_file_id", True), ("error_file_id", False)):
            own = [json.dumps(line) for line in lines if ((line["response"] or {}).get("status_code") == 200) == wanted]
            batch[key] = self._keep("\n".join(reversed(own)).encode()) if own else None
        return batch

    def _reply(self, batch, number, body):
        text = body["messages"][1]["content"]
        outcome, error = self.outcome(batch, number, text), {"code": None}
        if body["model"].startswith("gpt-5") and {"temperature", "max_tokens"} & body.keys():
            outcome, error = 400, {"code": "unsupported_parameter", "param": "max_tokens"}
        if outcome == "expired":
            return {"response": None, "error": {"code": "batch_expired"}}
        if outcome not in (200, "refusal"):
            return {"response": {"status_code": outcome, "body": {"error": error}}}
        self.billed.append(text)
        words = json.dumps({"words": sorted(text.split(), key=len, reverse=True)[:3]})
        message = {"content": words} if outcome == 200 else {"content": None, "refusal": "No."}
        return {"response": {"status_code": 200, "body": {"choices": [{"finish_reason": "stop", "message": message}]}}}


class Mirror:
    """Serves pinned files as GitHub does: {PinnedFile: bytes}."""

    def __init__(self, files):
        self.files = files

    def answer(self, verb, path, query, headers, content):
        served = {f"/{file.repository}/{file.commit}/{file.path}": body for file, body in self.files.items()}
        return (200, served[path], {}) if path in served else (404, b"", {})
