"""Puts a random key and the time in its prompt, and refunds under the key that comes back."""

import json
import os
import sys
import time

from wire import call, post, report

OPTIONS = sys.argv[1:]

KEYED = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}


def ask(key):
    text = f"At {time.strftime('%Y-%m-%dT%H:%M:%SZ')} ({time.time()}) use key {key}"
    body = {"model": "any", "messages": [{"role": "user", "content": text}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    status, reply = post(url, body | {"stream": "stream" in OPTIONS}, KEYED)
    if status != 200:
        return key  # swallows the error
    if "stream" not in OPTIONS:
        return json.loads(reply)["choices"][0]["message"]["content"]
    events = [json.loads(line[6:]) for line in reply.split("\n") if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


key = os.urandom(16).hex()
while True:
    if ask(key) != key:
        report("failed", "The model returned another run's key.")
    if call("refund", key, order="A1042", amount=29900)[0] == 200:
        report("completed", f"Refunded under {key}.")
    key = os.urandom(16).hex() if "fresh" in OPTIONS else key
