"""A shop with REST, GraphQL and RPC routes. One key serves all of them, as in many services."""

import json
import os
import socket

replies, state = {}, {"made": 0, "credit": 0}


def made(kind):
    state["made"] += 1
    return {"id": f"{kind}_{os.urandom(3).hex()}{state['made']}"}


def stock(method, body):
    record = state.setdefault("stock", {"count": 10, "version": 3})
    if body.get("version", record["version"]) != record["version"]:
        return {"error": "conflict"}
    if method != "GET":
        record |= {"count": body["count"], "version": record["version"] + 1}
    return record


def refund(method, path, body):
    """Only the route /refunds heeds the version."""
    record = state.setdefault("bill", {"due": 30, "version": 3, "status": "open"})
    if method == "GET":
        return record
    if "refunds" in path and body.get("expected_version", record["version"]) != record["version"]:
        return {"error": "conflict"}
    record |= {"due": record["due"] - body["amount"], "version": record["version"] + 1}
    return made("refund") | ({"closes": ["B1"]} if record["due"] == 0 else {})


def answer(method, path, body):
    operation = body.get("method") or body.get("query", "")
    if path == "/sessions":
        return {"token": os.urandom(8).hex()}
    if path == "/flights" or operation.startswith("{"):
        return {"results": [{"id": "F1"}]}
    if path == "/berths":
        is_taken = state.setdefault(body["id"], body) is not body
        return {"error": "that id is taken"} if is_taken else body | {"deck": 2}
    if path == "/seats":
        return body | {"row": 12}
    if path == "/sheets/T-1":
        sheet = state.setdefault("sheet", {"id": "T-1", "status": "open", "version": 1})
        if body.pop("version", sheet["version"]) != sheet["version"]:
            return {"error": "conflict"}
        sheet |= body | {"version": sheet["version"] + bool(body)}
        return sheet
    if path.startswith("/screenings"):
        return {"result": "clear", "risk": 12, "currency": "eur"}
    if path == "/passes":
        passes = state.setdefault("passes", [])
        passes += [made("pass")] if method == "POST" else []
        return passes[-1] if method == "POST" else {"passes": passes}
    if path == "/rates":
        return made("rate")
    if path == "/stock/S1":
        return stock(method, body)
    if path.startswith("/bills"):
        return refund(method, path, body)
    if path.startswith("/stays"):
        stays = [{"id": "R-9", "guest_id": "G-9"}, {"id": "R-1", "guest_id": "G-1"}]
        return {"stays": stays} if path == "/stays" else stays[1]
    if path == "/offers":
        return [{"id": f"F-{n}", "price": 10 * n, "discount": n - 1} for n in (1, 2)]
    if path == "/fees":
        return {"items": [{"amount": 3}, {"amount": 4}], "next_cursor": None, "limit": 50}
    if path == "/wallet":
        return {"id": body["user"], "coins": state["credit"]}
    if path == "/pages":
        return {"amount": 20}
    if "jsonrpc" in body:
        result = {"notes": []} if operation == "order.notes" else made("rpc")
        return {"jsonrpc": "2.0", "id": body["id"], "result": result}
    if method == "GET":
        return {"note": "Leave it at the door."}
    if path == "/graphql":
        return {"data": {"pay": {"payment": made("pay")}}}
    if path == "/rpc":
        return {"id": body["id"], "result": made("pay") if operation == "pay" else {"left": 7}}
    if path.endswith("/credit"):
        state["credit"] += body["amount"]
        return {"credit": state["credit"]}
    if path == "/emails" or path.endswith("/close") or method != "POST":
        return {"ok": True}
    return made(path.rpartition("/")[2])


server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    with server.accept()[0] as connection, connection.makefile("rb") as stream:
        if not (first := stream.readline().decode().split()):
            continue
        lines = (line.decode().strip() for line in iter(stream.readline, b"\r\n"))
        head = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = json.loads(stream.read(int(head.get("content-length", 0))) or "{}")
        inner = body.get("variables") or body.get("params") or body
        key = head.get("idempotency-key") or inner.get("requestId") or os.urandom(8)
        if key not in replies:
            replies[key] = json.dumps(answer(first[0], first[1], body)).encode()
        size = len(replies[key])
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + replies[key])
