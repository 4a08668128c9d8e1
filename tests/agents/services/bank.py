"""A small REST bank. Its receipts are random, and it deduplicates on Idempotency-Key."""

import json
import os
import random
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

made, balance = {}, [1000]


class Bank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"balance": balance[0], "path": self.path})

    def do_DELETE(self):
        self.reply(200, {"closed": True})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if body["amount"] > balance[0]:
            return self.reply(402, {"id": "no-funds"})
        key = self.headers["idempotency-key"] or object()
        if key not in made:
            balance[0] -= body["amount"]
            receipt = f"tr_{random.randrange(10**4, 10**6)}"
            made[key] = {"id": receipt, "balance": balance[0], "created_at": time.time_ns()}
        return self.reply(201, made[key])

    def reply(self, status, value):
        self.send_response(status)
        self.send_header("Link", f"http://127.0.0.1:{os.environ['PORT']}/next")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Bank).serve_forever()
