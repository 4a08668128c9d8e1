"""Files a ticket in SQLite. Its prompt holds the row's number, a fresh id and the time."""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from datetime import datetime, timezone
from urllib.request import Request, urlopen

TABLE = "create table if not exists tickets (row integer primary key, id, message, team)"


def ask(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    headers = {
        "Content-Type": "application/json",
        "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
    }
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def file_ticket(message, database="tickets.db"):
    ticket, now = str(uuid.uuid4()), datetime.now(timezone.utc).isoformat(timespec="seconds")
    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.execute(TABLE)
        row = db.execute("insert into tickets values (null, ?, ?, null)", (ticket, message)).lastrowid
        answer = json.loads(ask(f"Row {row}, ticket {ticket}, at {now}: {message}"))
        team = answer["team"].lower()
        db.execute("update tickets set team = ? where id = ?", (team, answer["ticket"]))
        (stored,) = db.execute("select team from tickets where row = ?", (row,)).fetchone()
    return {"ticket": ticket, "row": row, "team": stored}
