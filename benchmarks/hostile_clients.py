"""How `/health` and memory fare beside one client that misbehaves. All of it runs on loopback.

    python benchmarks/hostile_clients.py

Each case gets a new embedded server, under a cap on its memory and with the usual limit of 1,024
open files. The client runs in a process of its own, under a cap on time.
"""

import contextlib
import json
import multiprocessing
import resource
import socket
import statistics
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from _report import finish, verdict
from gateway import MODEL, SERVE, server

BODY_LIMIT = 16 << 20
CAPS = ("prlimit", "--nofile=1024:1024", f"--data={2 << 30}")
MOST_SECONDS = 60
CLIENT_TIMEOUT = 3
HEAD = b"POST /completion HTTP/1.1\r\nHost: localhost\r\n"


def post(content):
    return HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(content), content)


def completion(**body):
    return post(json.dumps({"prompt": "x"} | body, separators=(",", ":")).encode())


@dataclass(frozen=True, kw_only=True)
class Case:
    """A client opens so many connections, and sends the same bytes on each."""

    make_request: Callable[[], bytes]
    status: bytes
    """The server should answer with this status. If it is empty, the server just hangs up."""
    connections: int = 1


CASES = {
    "an 80 MB header": Case(make_request=lambda: HEAD + b"X: " + b"a" * 80_000_000, status=b"431"),
    "16 MiB of nested lists": Case(
        make_request=lambda: post(b'{"a":[%b0]}' % (b"[[[]]]," * 2_396_000)), status=b"413"
    ),
    "nested lists within the limit": Case(
        make_request=lambda: completion(stop=[[[[]]]] * 87_000), status=b"400"
    ),
    "1.2 million keys": Case(
        make_request=lambda: completion(**{f"k{n}": 1 for n in range(1_200_000)}), status=b"413"
    ),
    "a prompt of 5 million parts": Case(
        make_request=lambda: completion(prompt=[1, "a"] * 2_500_000), status=b"413"
    ),
    "16 MiB of penalty_prompt": Case(
        make_request=lambda: completion(penalty_prompt="a " * 8_380_000), status=b"400"
    ),
    "4,096 bias texts of 4 KB": Case(
        make_request=lambda: completion(logit_bias=[[f"{n:04} " * 800, 1] for n in range(4096)]),
        status=b"400",
    ),
    "990 keys that look like addresses": Case(
        make_request=lambda: completion(
            top_k="x", **{f"{n}{'ab:/' * 1000}": 1 for n in range(990)}
        ),
        status=b"400",
    ),
    "1,030 silent connections": Case(make_request=bytes, status=b"", connections=1030),
    "40 stalled uploads": Case(
        make_request=lambda: post(b" " * BODY_LIMIT)[:-9], status=b"408", connections=40
    ),
}


def misbehave(name, port, ready):
    case = CASES[name]
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    request = case.make_request()
    ready.set()
    clients = []
    for _ in range(case.connections):
        client = socket.create_connection(("127.0.0.1", port))
        client.sendall(request)
        clients.append(client)
    for client in clients:
        answer = b""
        with contextlib.suppress(ConnectionResetError):
            answer = client.recv(99)
        assert answer[9:12] == case.status, answer


def health_seconds(url):
    started = time.perf_counter()
    with urllib.request.urlopen(f"{url}/health", timeout=MOST_SECONDS):
        return time.perf_counter() - started


def megabytes(process, key):
    status = Path(f"/proc/{process.pid}/status").read_text()
    kilobytes = status.split(key)[1].split()[0]
    return int(kilobytes) / 1024


def measure(name):
    flags = ("-m", MODEL, "-t", 1, "--client-timeout", CLIENT_TIMEOUT)
    with server(*CAPS, *SERVE, *flags) as (url, process):
        usual = statistics.median(health_seconds(url) for _ in range(21))
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # The peak starts anew.
        idle = megabytes(process, "VmRSS:")
        ready = multiprocessing.Event()
        port = int(url.rpartition(":")[2])
        client = multiprocessing.Process(target=misbehave, args=(name, port, ready))
        client.start()
        ready.wait(MOST_SECONDS)
        started = time.monotonic()
        waits = [health_seconds(url)]
        while client.is_alive() and time.monotonic() < started + MOST_SECONDS:
            waits.append(health_seconds(url))
            time.sleep(0.005)
        client.kill()
        client.join()
        seconds = time.monotonic() - started
        growth = (megabytes(process, "VmHWM:") - idle) / (BODY_LIMIT >> 20)
    worst = f"/health {max(waits):.3f} s ({max(waits) / usual:.0f}x idle)"
    figure = f"{worst}; {growth:.1f} bodies; over in {seconds:.1f} s"
    holds = client.exitcode == 0 and max(waits) <= 0.25 and growth <= 5
    verdict(name, figure, holds, "refused; 0.25 s; 5 bodies")


if __name__ == "__main__":
    print("The slowest /health, and peak memory over idle in units of the body limit")
    for case in CASES:
        measure(case)
    finish()
