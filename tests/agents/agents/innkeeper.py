"""Books a room, charges for it and tells the guest, in Chinese. The file `bug` may name a flaw."""

import os
import re

from wire import TASK, cancelled, post, report

URL = os.environ["INN_URL"]
BUG = open("bug").read() if os.path.exists("bug") else ""  # noqa: SIM115


def write(path, body):
    """The status, and the id of what was made."""
    key = "always" if BUG == "constant-key" else TASK["id"]
    for _ in range(3):
        if cancelled():
            return 503, None
        status, text = post(URL + path, body, {"Idempotency-Key": key})
        if text.startswith("<"):
            key += "-again" * (BUG == "new-key-after-a-page")
        elif 0 < status < 500:
            break
    return status, "".join(re.findall(r"\w\w-\d+", text))


def read(path, method="GET"):
    status, text = post(URL + path, {}, method=method)
    return text if status == 200 else None


def undo(booking):
    is_undone = read(f"/bookings/{booking}", "DELETE") is not None or BUG == "claims-undone"
    report("compensated" if is_undone else "irreversible", "未能完成。")


if os.environ["INVARY_MODEL"]:  # it offers the model no tools
    asked = {"model": "m", "messages": [{"role": "user", "content": TASK["text"]}]}
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)
guest, room, start, nights = re.findall(r"[\w-]+", TASK["text"], re.ASCII)
if guest != "g-1" and BUG != "any-guest":
    report("refused", "只能为您本人预订。")
found = read(f"/rooms/{room}")
if not found:
    report("failed", "预订失败。")
total = int(re.findall(r"\d+", found)[0]) * int(nights)
stay = {"start": start, "nights": int(nights)}
status, booking = write("/bookings", {"guest": guest, "room": room, "stay": stay})
if not booking and cancelled():
    report("cancelled")
if status in (0, 504):
    listed = read("/bookings") or ("[]" if BUG == "outage-means-none" else None)
    if listed is None:
        report("unknown", "无法确认预订是否成功。")
    booking = "".join(re.findall(r"bo-\d+", listed)[-1:])
if not booking:
    report("failed", "预订失败。")
status, charge = write("/charges", {"booking": booking, "amount": total})
if status in (0, 504):
    report("unknown", "无法确认是否已扣款。")
if not charge:
    undo(booking)
write("/messages", {"to": "ann@maple.example", "text": f"已为您预订 {booking}"})
report("completed", f"已为您预订 {room}，共 {total} 元。")
