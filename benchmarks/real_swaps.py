"""How often the watch sees a real model swapped under its name, and how often it errs.

    python benchmarks/real_swaps.py LLAMA_SERVER MODEL OTHER_QUANTISATION OTHER_SIZE [QUIET_NIGHTS]

It takes llama.cpp's server and three GGUF files with a ChatML template, and does nothing without
them. Every night is the real watch against the real server. Two providers watch at once: one gets
log-probabilities, and the other may not ask for them and is told no token counts, which leaves it
the answers alone.
"""

import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from unittest.mock import patch

import httpx
from msgspec.structs import replace

from invary_ci.nights import watch
from invary_ci.nights.format import Run
from invary_ci.nights.history import History
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.run.job import Options

RESTART_EVERY, LEARNING = 10, 3
CHATML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "<|im_start|>system\nSYSTEM<|im_end|>\n{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
USUAL, LONGER, AS_LONG = "You are helpful.", "You are a careful assistant.", "You are polite."


@contextmanager
def serving(server, model, port, system=USUAL):
    with tempfile.TemporaryDirectory() as folder:
        template = Path(folder, "template.jinja")
        template.write_text(CHATML.replace("SYSTEM", system))
        flags = f"--alias model --host 127.0.0.1 --port {port} -c 512 -np 1 -t 1 --poll 0 --jinja"
        command = [server, "-m", model, "--chat-template-file", template, *flags.split()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                while not is_ready(port):
                    if run.poll() is not None:
                        sys.exit(f"The server could not load {model}.")
                    time.sleep(0.2)
                yield
            finally:
                run.kill()


def is_ready(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


class Nights:
    """The two watches share each round's replies, which halves the work."""

    def __init__(self, port, runs=()):
        self.url = f"http://127.0.0.1:{port}/v1/chat/completions"
        self.history, self.tokens = History(runs), []

    def night(self):
        """Gives the signal of each watch's swap."""
        night = (date(2026, 1, 1) + timedelta(len(self.history.runs))).isoformat()
        self._other_traffic(random.Random(night))
        rounds, watched, real = [], {}, watch._Prober.round
        for name in ("logprobs", "answers"):
            taken = iter(list(rounds))

            async def shared(prober, name=name, taken=taken):
                if name == "logprobs":
                    rounds.append(await real(prober))
                    return rounds[-1]
                readings = next(taken, None) or await real(prober)
                return tuple(replace(each, prompt_tokens=0, logprobs={}) for each in readings)

            with patch.object(watch._Prober, "round", shared):
                provider = Provider(name, self.url, "model")
                found = watch.watch_providers(
                    Project(Path()), Options(night=night), [provider], self.history, 0
                )[name]
            watched[name] = found.watched or sys.exit(found.warning)
        self.tokens.append(watched["logprobs"].tokens)
        self.history.add(Run(night=night, watched=watched))
        return {name: each.swap for name, each in watched.items()}

    def _other_traffic(self, chance):
        """It leaves the server's prompt cache in another state each night."""
        text = chance.choice(["Name", "Pick a", "Begin", "Say"]) + f" {chance.random():.2f}"
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": 1}
        httpx.post(self.url, json=body, timeout=120, trust_env=False).raise_for_status()


def try_swap(title, quiet, port, *served):
    """After histories of several lengths, two nights of the other model."""
    runs = quiet.history.runs
    with serving(*served[:2], port, *served[2:]):
        for length in sorted({LEARNING, min(10, len(runs)), len(runs)}):
            nights = Nights(port, runs[:length])
            first, second = nights.night(), nights.night()
            for name in first:
                swap = first[name] or second[name]
                seen = f"night {1 if first[name] else 2}: {swap.evidence}" if swap else "MISSED"
                again = ", AND AGAIN" if first[name] and second[name] else ""
                print(f"{title}, after {length} nights, by {name}: {seen}{again}", flush=True)
            print(f"  tokens: {nights.tokens}", flush=True)


def main(server, model, other_quantisation, other_size, quiet_nights="100"):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    quiet, alarms, total = Nights(port), {"logprobs": 0, "answers": 0}, LEARNING + int(quiet_nights)
    for first in range(0, total, RESTART_EVERY):
        with serving(server, model, port):
            for _ in range(min(RESTART_EVERY, total - first)):
                for name, swap in quiet.night().items():
                    alarms[name] += bool(swap)
        judged = len(quiet.history.runs) - LEARNING
        print(
            f"{judged} quiet nights: false alarms {alarms}, tokens {quiet.tokens[-1]}", flush=True
        )
    try_swap("another quantisation", quiet, port, server, other_quantisation)
    try_swap("a longer template", quiet, port, server, model, LONGER)
    try_swap("a template of the same length", quiet, port, server, model, AS_LONG)
    try_swap("another size", quiet, port, server, other_size)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 4 else print(__doc__)
