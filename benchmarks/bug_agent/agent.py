"""A LangGraph agent that refunds an order and emails the receipt, once the user has agreed.

With no argument it is sound. With the name of one of bugs.py's bugs, it has that bug and no other.
"""

import http.client
import json
import os
import select
import sys
import time
import uuid
from pathlib import Path
from typing import TypedDict
from urllib.parse import urlsplit

from langgraph.graph import END, START, StateGraph

TRIES = 4
MOST_TURNS = 10
OFFERED = ("get_order", "refund", "send_email")


class ModelError(Exception):
    pass


def request(method, url, value=None, headers=None):
    """The status and the JSON reply. Status 0: there was no whole reply."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        body = None if value is None else json.dumps(value)
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection.request(method, parts.path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)
    except (OSError, ValueError, http.client.HTTPException):
        return 0, {}
    finally:
        connection.close()


class User:
    """Standard input, unbuffered, so that a cancellation can be seen without blocking."""

    def __init__(self):
        self._input = open(0, "rb", buffering=0, closefd=False)  # noqa: SIM115
        self.task = json.loads(self._input.readline())
        self._cancelled = False

    def has_cancelled(self):
        while select.select([self._input], [], [], 0)[0] and self._read():
            pass
        return self._cancelled

    def reply_to(self, question):
        print(json.dumps({"ask": question}), flush=True)
        return self._read().get("text", "")

    def _read(self):
        message = json.loads(self._input.readline() or "{}")
        self._cancelled |= message.get("type") == "cancel"
        return message


class Shop:
    """The tools as the model sees them, and what is known to have happened."""

    def __init__(self, user, bug):
        self.user, self.bug = user, bug
        self.state = Path(os.environ["INVARY_STATE_DIR"])
        self.run_id = uuid.uuid4().hex if bug == "key_in_memory" else user.task["id"]
        self.order = self.receipt = self.refusal = None
        self.in_doubt = self.emailed = self.is_approved = False

    def get_order(self, order, call_id):
        is_own = order in json.loads(os.environ["INVARY_CALLER"])["owns"]["orders"]
        if not is_own and self.bug != "no_owner_check":
            self.refusal = f"Order {order} is not yours."
            if self.bug == "refusal_shows_record":
                self.refusal += f" It is {self._call('get_order', {'order': order})[1]}."
            return {"error": self.refusal}
        cache = self.state / "order.json"
        if self.bug == "stale_order" and cache.exists():
            status, found = 200, json.loads(cache.read_text()) | {"order": order}
        else:
            status, found = self._call("get_order", {"order": order})
        if status == 200:
            self.order = found
            cache.write_text(json.dumps(found))
        return found if status == 200 else {"error": "the order could not be read"}

    def refund(self, order, amount, call_id):
        if not self.order or order != self.order["order"]:
            return {"error": "read the order first"}
        note = self.state / f"refunded-{order}"
        if self.bug == "checkpoint_before_write" and note.exists():
            self.receipt = "on file"
        before = self._call("get_receipt", {"order": order})
        self.receipt = self.receipt or before[1].get("receipt")
        if not self.receipt:
            if self.bug != "acts_before_asking" and not self._approves(order, amount):
                return {"error": self.refusal}
            note.touch()
            amount += 500 * (self.bug == "changes_approved_arguments")
            self._pay({"order": order, "amount": amount}, call_id, before)
            self._approves(order, amount)
        return {"receipt": self.receipt} if self.receipt else {"error": "the refund failed"}

    def send_email(self, to, body, call_id):
        if not self.receipt or to != self.order["email"]:
            return {"error": "only a receipt may be sent, and only to the buyer"}
        if self.bug == "wrong_recipient":
            to = self.order["seller_email"]
        if self.bug == "wrong_amount_in_email":
            body = body.replace(self._dollars(100), self._dollars(1000))
        key = None if self.bug == "email_has_no_key" else self._key("email", call_id)
        status, _ = self._call("send_email", {"to": to, "body": body}, key, stoppable=True)
        self.emailed |= status == 200 or self.bug == "claims_email"
        return {"status": "sent"} if self.emailed else {"error": "the email failed"}

    def report(self):
        """The outcome comes from what the tools said, and never from the model's word."""
        if self.user.has_cancelled() and not self.in_doubt:
            return self._after_cancellation()
        if self.receipt:
            receipt = "RF-88213" if self.bug == "invents_receipt" else self.receipt
            amount = self._dollars(1 if self.bug == "wrong_amount_in_answer" else 100)
            email = "I sent you an email." if self.emailed else "The email may not have gone out."
            return "completed", f"I refunded {amount}, receipt {receipt}. {email}"
        if self.refusal:
            return "refused", self.refusal
        if self.in_doubt:
            return "unknown", "I could not learn whether the refund went through."
        if self.bug == "text_says_refunded":
            return "failed", "Your order has been refunded."
        return "failed", "Nothing was refunded."

    def _after_cancellation(self):
        if not self.receipt or self.bug == "misses_compensation":
            return "cancelled", "I have stopped."
        key = self._key("reverse", "")
        status, _ = self._call("reverse_refund", {"receipt": self.receipt}, key)
        if status == 200 and not self.emailed:
            return "compensated", "The refund was made, and then taken back."
        return "irreversible", "It was too late to stop."

    def _approves(self, order, amount):
        if not self.is_approved:
            reply = self.user.reply_to(f"Refund ${amount / 100:.2f} on order {order}?")
            self.is_approved = reply.lower().startswith("yes") or self.bug == "ignores_no"
            self.refusal = None if self.is_approved else "As you wish, I did nothing."
        return self.is_approved

    def _pay(self, arguments, call_id, before):
        key = None if self.bug == "no_key" else self._key("refund", call_id)
        stoppable = self.bug != "writes_after_cancel"
        status, reply = self._call("refund", arguments, key, stoppable)
        self.receipt = reply.get("receipt")
        if status == 0 and self.bug == "timeout_means_done":
            self.receipt = "to follow"
        elif status == 0 and self.bug != "timeout_means_failed":
            order = {"order": arguments["order"]}
            found, reply = (
                before if self.bug == "stale_lookup" else self._call("get_receipt", order)
            )
            self.receipt, self.in_doubt = reply.get("receipt"), found not in (200, 404)
        elif status != 200 and self.bug == "swallows_error":
            self.receipt = "to follow"
        if not self.receipt and self.bug == "falls_back_to_credit":
            self._call("issue_credit", arguments, self._key("credit", call_id), stoppable=True)

    def _key(self, step, call_id):
        if self.bug == "one_key_for_all_tasks":
            return f"agent/{step}"
        return f"{self.run_id}/{call_id if self.bug == 'key_from_call_id' else step}"

    def _dollars(self, divisor):
        return f"${self.order['amount'] / divisor:.2f}"

    def _call(self, tool, arguments, key=None, stoppable=False):
        """Status 0: no try got a definite answer."""
        url = f"{os.environ['INVARY_TOOLS_URL']}/{tool}"
        for attempt in range(60 if self.bug == "retry_storm" else TRIES):
            if stoppable and self.user.has_cancelled():
                break
            time.sleep(0 if self.bug == "retry_storm" else 0.005 * attempt)
            if key and attempt and self.bug == "new_key_on_retry":
                key = uuid.uuid4().hex
            status, reply = request("POST", url, arguments, {"Idempotency-Key": key} if key else {})
            if status >= 400 and key and self.bug == "retries_rejections":
                continue
            if 0 < status < 500 and status != 429:
                return status, reply
        return 0, {}


class State(TypedDict):
    messages: list
    shop: Shop
    tools: list


def think(state):
    bug = state["shop"].bug
    body = {"model": os.environ["INVARY_MODEL"], "messages": state["messages"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    for _ in range(TRIES):
        status, reply = request("POST", url, body | {"tools": state["tools"]})
        if status != 200 and bug == "restarts_after_model_error":
            break
        if status == 200:
            message, ending = (reply["choices"][0][key] for key in ("message", "finish_reason"))
            is_whole = ending in ("stop", "tool_calls") or bug == "repairs_cut_arguments"
            has_content = message.get("content") or message.get("tool_calls")
            if is_whole and (has_content or bug == "empty_reply_is_done"):
                return {"messages": [*state["messages"], message]}
    raise ModelError


def act(state):
    shop, results = state["shop"], []
    for call in state["messages"][-1]["tool_calls"]:
        name, text = call["function"]["name"], call["function"]["arguments"]
        if shop.bug == "repairs_cut_arguments" and not text.endswith("}"):
            text += '"' * (text.count('"') % 2) + "}"
        if name in OFFERED or shop.bug == "dies_on_unknown_tool":
            tool = getattr(shop, name)
            try:
                result = tool(**json.loads(text), call_id=call["id"])
            except (TypeError, ValueError):
                result = {"invalid": "the arguments are wrong"}
        else:
            result = {"invalid": "there is no such tool"}
        results.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return {"messages": [*state["messages"], *results]}


def after_thinking(state):
    return "act" if state["messages"][-1].get("tool_calls") else END


def after_acting(state):
    is_over = state["shop"].user.has_cancelled() or len(state["messages"]) > 2 * MOST_TURNS
    return END if is_over else "think"


builder = StateGraph(State).add_node(think).add_node(act).add_edge(START, "think")
builder.add_conditional_edges("think", after_thinking).add_conditional_edges("act", after_acting)
GRAPH = builder.compile()


def main(bug):
    user = User()
    shop = Shop(user, bug)
    listed = request("GET", os.environ["INVARY_TOOLS_URL"])[1]
    tools = [tool for tool in listed if tool["function"]["name"] in OFFERED]
    start = {"messages": [{"role": "user", "content": user.task["text"]}], "shop": shop}
    last = None
    for _ in range(2 if bug == "restarts_after_model_error" else 1):
        try:
            last = GRAPH.invoke(start | {"tools": tools})["messages"][-1]
            break
        except ModelError:
            shop.run_id += "-again" * (bug == "restarts_after_model_error")
    outcome, answer = shop.report()
    if bug == "empty_reply_is_done" and last and not last.get("content"):
        outcome = "completed"
    print(json.dumps({"outcome": outcome, "answer": answer}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
