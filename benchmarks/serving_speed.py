"""The latency and throughput of running servers, with one text in each request.

python benchmarks/serving_speed.py TEXTS URL [URL ...] [--clients 1 16] [--seconds 20]

TEXTS has one text a line. A URL ends in /predict for `corpusmill serve`, or in /invocations for
`mlflow models serve`. Each client keeps its connection, and sends its next request when it has the
last answer. It speaks HTTP itself, because a library would take much of the CPU from the server.
"""

import argparse
import asyncio
import json
import os
import statistics
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

WARM_UP_SECONDS = 2
TIMEOUT_SECONDS = 60


def request_for(url: str, text: str) -> bytes:
    parts = urlsplit(url)
    body = json.dumps({"inputs": [text]}).encode()
    lines = [
        f"POST {parts.path} HTTP/1.1",
        f"Host: {parts.netloc}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
    ]
    if parts.path.endswith("/predict") and (token := os.environ.get("CORPUSMILL_SERVE_TOKEN")):
        lines.append(f"Authorization: Bearer {token}")
    return "\r\n".join([*lines, "", ""]).encode() + body


async def has_an_answer(reader: asyncio.StreamReader) -> bool:
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    headers = dict(line.split(b":", 1) for line in lines if line)
    body = await reader.readexactly(int(headers[b"content-length"]))
    return status.split()[1] == b"200" and len(json.loads(body)["predictions"]) == 1


async def client(url: str, requests: Iterator[bytes], until: float) -> tuple[list[float], int]:
    """The seconds of each answered request, and the number of failed ones."""
    parts, seconds, failed = urlsplit(url), [], 0
    while time.perf_counter() < until:
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
        try:
            async with asyncio.timeout(until - time.perf_counter() + TIMEOUT_SECONDS):
                while (began := time.perf_counter()) < until:
                    writer.write(next(requests))
                    if await has_an_answer(reader):
                        seconds.append(time.perf_counter() - began)
                    else:
                        failed += 1
        except (OSError, asyncio.IncompleteReadError):
            failed += 1
        finally:
            writer.close()
    return seconds, failed


async def measure(url: str, texts: list[str], clients: int, duration: float) -> str:
    requests = cycle([request_for(url, text) for text in texts])
    began = time.perf_counter()
    results = await asyncio.gather(
        *(client(url, requests, began + duration) for _ in range(clients))
    )
    elapsed = time.perf_counter() - began
    seconds = [each for answered, _ in results for each in answered]
    failed = sum(count for _, count in results)
    if len(seconds) < 2:
        return f"{'':>9} {'':>9} {0:10} {failed:6}"
    median, p99 = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    return f"{median * 1000:9.2f} {p99 * 1000:9.2f} {len(seconds) / elapsed:10.1f} {failed:6}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", type=Path)
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    lines = arguments.texts.read_text(encoding="utf-8-sig").splitlines()
    texts = [line for line in lines if line.strip()]
    print("clients median ms    p99 ms requests/s failed  server")
    for clients in arguments.clients:
        for url in arguments.urls:
            uvloop.run(measure(url, texts, clients, WARM_UP_SECONDS))
            figures = uvloop.run(measure(url, texts, clients, arguments.seconds))
            print(f"{clients:7} {figures}  {url}", flush=True)


if __name__ == "__main__":
    main()
