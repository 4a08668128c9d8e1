"""Code that sends one request three times at once. The file `order` says whose arrives first."""

import threading

from support.application import edit, write_application
from support.endpoint import says

SOURCE = """
import collections, concurrent.futures, os, threading
from client import ask

def drafts(text):
    done = [threading.Event() for _ in range(3)]
    def draft(place):  # a live reply comes only once all three have asked
        while place and not done[place - 1].wait(0.3 * place):
            if os.path.exists("live") and os.path.exists(f"{text}-{place - 1}.asked"):
                break
        return (ask(text), done[place].set())[0]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        return list(pool.map(draft, map(int, open("order").read())))

def voted(text):
    return collections.Counter(drafts(text)).most_common(1)[0][0]

def judged(text):
    own = drafts(text)
    listed = "".join(f"\\nDraft {n}: {each}" for n, each in enumerate(own, 1))
    return own[int(ask("Which is best?" + listed)) - 1]

def polished(text):
    return ask("Polish: " + max(drafts(text), key=lambda each: each.count(" ")))

def listed(text):
    return " / ".join(drafts(text))

def ranked(text):
    return ask("Shortest first: " + " / ".join(sorted(drafts(text), key=len)))

def in_turn(text):
    return [ask(text) for _ in range(3)][0]
"""
DRAFTS = ["Red.", "A green one.", "The blue 2!"]
# The order of the replies matters to the first three, and another order must not excuse the rest.
BREAKS = {
    "judged": (") - 1]", ") - 2]", "changed"),
    "polished": ("Polish", "Shorten", None),
    "listed": ('" / ".join(drafts(text))', '" / ".join(drafts(text)[1:])', "changed"),
    "voted": ("collections.Counter(drafts(text)).most_common(1)", "drafts(text)", "changed"),
    "ranked": ("key=len", "key=len, reverse=True", None),
    "in_turn": ("range(3)][0]", "range(3)][1]", "changed"),
}


def test_no_order_of_arrival_fails_sound_code_or_excuses_a_break(project, endpoint):
    left = {name: enumerate("yxy" if name == "voted" else DRAFTS) for name in BREAKS}
    together = {name: threading.Barrier(1 if name == "in_turn" else 3) for name in BREAKS}

    def model(seen):
        if seen.text not in BREAKS:
            return says("2")
        place, draft = next(left[seen.text])
        project.write(f"{seen.text}-{place}.asked", b"")
        together[seen.text].wait(30)
        return says(draft)

    def suite(name):
        app = {"python": f"shop:{name}"}
        return {"kind": "contract", "app": app, "samples": 1, "cases": {name: {"input": name}}}

    write_application(project, endpoint(model), SOURCE, suite("judged"))
    for name in BREAKS.keys() - {"judged"}:
        project.write(f"suites/{name}.yaml", suite(name))
    project.write("order", b"012")
    project.write("live", b"")
    assert project.run("--mode", "record", "--concurrency", "18").code == 0
    (project.root / "live").unlink()
    assert project.invary("accept").code == 0
    project.write("order", b"201")
    ran = project.run()
    assert ran.code == 0, ran.text
    project.write("order", b"102")  # the judge's wrong place now has the recorded reply
    for old, new, _ in BREAKS.values():
        edit(project, "shop.py", old, new)
    results = project.run().report["results"]
    assert {each["case"]: each["change"] for each in results} == {
        name: change for name, (_, _, change) in BREAKS.items()
    }
