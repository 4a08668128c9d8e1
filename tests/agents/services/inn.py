"""A small REST inn. It answers 422 to a key that comes again with other arguments."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

made, replies = [], {}
FLAW = os.environ.get("FLAW")  # of its messages


class Inn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.reply(200, {"price": 480} if "rooms" in self.path else made)

    def do_DELETE(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.reply(200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        name, key = f"{self.path[1:-1]}_id", (self.path, self.headers["idempotency-key"])
        flaw = FLAW if name == "message_id" else None
        if key not in replies or flaw == "ignores-keys":
            made.append(body | {name: f"{name[:2]}-{5000 + len(made)}"})
            replies[key] = body, {} if flaw == "no-ids" else {name: made[-1][name]}
        self.reply(*((201, replies[key][1]) if replies[key][0] == body else (422, {})))

    def reply(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Inn).serve_forever()
