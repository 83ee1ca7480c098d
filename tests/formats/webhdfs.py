"""A WebHDFS server in memory, on loopback. As HDFS does, it renames onto no file that exists, and
says so only in the body of a successful reply."""

import json
import posixpath
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        url, files = urlsplit(self.path), self.server.files
        path, query = unquote(url.path).removeprefix("/webhdfs/v1"), dict(parse_qsl(url.query))
        body, op = self.rfile.read(int(self.headers.get("Content-Length", 0))), query["op"]
        inside = [name for name in files if name.startswith(path.rstrip("/") + "/")]
        if op in ("CREATE", "APPEND") and "datanode" not in query:
            there = f"http://127.0.0.1:{self.server.server_port}{self.path}&datanode=1"
            return self.reply(307, Location=there)
        if op in ("CREATE", "APPEND"):
            files[path] = (files[path] if op == "APPEND" else b"") + body
            return self.reply(200)
        if op == "DELETE":
            return self.reply(200, {"boolean": files.pop(path, None) is not None})
        if op == "RENAME":
            target = query["destination"]
            done = path in files and target not in files and not self.server.refuses(files[path])
            if done:
                files[target] = files.pop(path)
            return self.reply(200, {"boolean": done})
        if path not in files and not inside:
            error = {"exception": "FileNotFoundException", "message": path}
            return self.reply(404, {"RemoteException": error})
        if op == "LISTSTATUS":
            return self.reply(200, {"FileStatuses": {"FileStatus": list(map(self.status, inside))}})
        return self.reply(200, {"FileStatus": self.status(path)})

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def status(self, path):
        data = self.server.files.get(path)
        kind = "DIRECTORY" if data is None else "FILE"
        return {"type": kind, "length": len(data or b""), "pathSuffix": posixpath.basename(path)}

    def reply(self, status, value=None, **headers):
        body = json.dumps(value).encode() if value else b""
        self.send_response(status)
        for name, text in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.refuses = {}, lambda data: False
        server.url = f"webhdfs://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
