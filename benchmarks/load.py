"""Latency against load, for results of 2 KB through Envoy."""

from argparse import Namespace

from bodies import SMALL
from common import Row, bench, cores
from plot import Point, plot

CLIENTS, SECONDS = "1,2,4,8,16,32,64", 3


def measure(rows: list[Row], args: Namespace) -> None:
    options = [f"--sizes={SMALL}", "--through=envoy", f"--clients={CLIENTS}"]
    # Without their kinds, the rows are timed together.
    mixed, points = [{"text": row["text"]} for row in rows], []
    for line in bench(mixed, *options, f"--seconds={SECONDS * args.scale}"):
        if peak := line.get("peak_megabytes"):
            print("  Peak memory: backend {backend} MB, Envoy {envoy} MB".format(**peak))
            continue
        got = line["measured"]
        it = Point(line["case"]["clients"], got["per_second"], got["median_ms"], got["p99_ms"])
        points.append(it)
        print(
            f"  {it.clients:2} at once: {it.per_second:.0f} a second, "
            f"median {it.median_ms:.1f} ms, p99 {it.p99_ms:.1f} ms"
        )
    title = f"Latency of 2 KB results through Envoy, on {len(cores())} cores"
    args.plot.write_text(plot(title, points))
    print(f"  Wrote {args.plot}")
