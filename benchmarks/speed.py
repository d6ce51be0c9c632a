"""Times mailfilter beside its peers: python -m benchmarks.speed [FOLDER]

FOLDER holds spam/ and ham/. Needs bogofilter, rspamd, redis-server, spamc and postfix.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.corpus import Corpus
from benchmarks.measuring import (
    bytes_written,
    command,
    medians,
    milter_load,
    ours,
    seconds,
    spamd_load,
)
from harness.clients import spamd
from harness.programs import Daemon, free_port
from harness.servers import find, running

ROUNDS = 3
VERDICTS = (0, 1, 2)  # bogofilter's exit statuses


def row(interface, peer, theirs, mine, target, count=None):
    """With a count, rates and how many times faster we are. Without, times and how many slower."""
    if count:
        cells, ratio = [f"{count / took:,.0f}/s" for took in (mine, theirs)], theirs / mine
    else:
        cells, ratio = [f"{took * 1000:.1f} ms" for took in (mine, theirs)], mine / theirs
    unit, met = ("x the rate", ratio >= target) if count else ("x the time", ratio <= target)
    print(
        f"| {interface} | {cells[0]} | {peer}: {cells[1]} | {ratio:.1f}{unit}"
        f" | {target:g}x{'' if met else ', missed'} |",
        flush=True,
    )


class Benchmark:
    def __init__(self, corpus, root, size):
        self.corpus, self.root, self.size = corpus, root, size
        self.db, self.bogofilter = root / "model.db", ("bogofilter", "-C", "-d", root)
        self.learned, self.judged = (
            corpus.write(root / "learned", range(size)),
            corpus.write(root / "judged", range(size, 2 * size)),
        )
        self.load = corpus.messages(range(size, size + size // 4))
        self.files = sorted(self.judged.glob("*/cur/*"), key=lambda path: path.name)[:100]

    def _bogofilter_all(self, folder, flag):
        listing = self.root / "listing"
        listing.write_text("".join(f"{path}\n" for path in folder.glob("**/cur/*")))
        return command(*self.bogofilter, "-b", flag, stdin=listing, statuses=VERDICTS)

    def batch(self):
        def train(_):
            self.db.unlink(missing_ok=True)
            return ours("train", "--db", self.db, self.learned)

        def train_bogofilter(_):
            (self.root / "wordlist.db").unlink(missing_ok=True)
            return self._bogofilter_all(self.learned / "spam", "-s") + self._bogofilter_all(
                self.learned / "ham", "-n"
            )

        theirs, self.training = medians((train_bogofilter, train), range(ROUNDS))
        actions = (
            lambda _: self._bogofilter_all(self.judged, "-TT"),
            lambda _: ours("classify", "--db", self.db, self.judged),
        )
        row("`classify`", "bogofilter", *medians(actions, range(ROUNDS)), 2, self.size)
        row("`train`", "bogofilter", theirs, self.training, 1, self.size)

    def listeners(self, daemon, rspamd):
        taught = [self.corpus[number] for number in range(self.size // 4)]
        took = seconds(lambda: [peers.rspamd_learn(rspamd, *example) for example in taught])
        row("`train`", "Rspamd", took * self.size / len(taught), self.training, 10, self.size)
        for name, load in (("milter", milter_load), ("spamd", spamd_load)):
            times = medians(
                [
                    lambda _, p=ports[name], load=load: load(p, self.load)
                    for ports in (rspamd, daemon.ports)
                ],
                range(ROUNDS),
            )
            row(f"{name}, 8 connections", "Rspamd", *times, 2, len(self.load))

    def proxy(self, daemon, sink):
        count, stock = self.size // 4, free_port()
        typical = sorted(
            (raw for raw in self.load if max(map(len, raw.splitlines())) < 990), key=len
        )
        mean = statistics.mean(map(len, self.load))
        (self.root / "typical").write_bytes(min(typical, key=lambda raw: abs(len(raw) - mean)))
        source = (
            find("smtp-source"),
            "-s",
            8,
            "-m",
            count,
            "-M",
            "client.example",
            "-F",
            self.root / "typical",
        )
        with peers.stock_proxy(stock, sink):
            times = medians(
                [
                    lambda _, p=p: command(*source, f"127.0.0.1:{p}")
                    for p in (stock, daemon.ports["smtp"])
                ],
                range(ROUNDS),
            )
        row("SMTP proxy, 8 sessions", "aiosmtpd's Proxy", *times, 2, count)

    def one_message(self, daemon):
        actions = (
            lambda path: command(*self.bogofilter, "-p", stdin=path, statuses=VERDICTS),
            lambda path: command(
                "spamc", "-x", "-d", "127.0.0.1", "-p", daemon.ports["spamd"], stdin=path
            ),
        )
        row("one message through spamc", "bogofilter", *medians(actions, self.files), 1.5)
        actions = (
            lambda _: command(sys.executable, "-c", "pass"),
            lambda path: ours("filter", "--db", self.db, stdin=path),
        )
        row("one message through `filter`", "`python -c pass`", *medians(actions, self.files), 8)

    def learn_one(self, daemon, rspamd):
        def tell(label, raw):
            assert (
                " 0 EX_OK"
                in spamd(
                    daemon.ports["spamd"], raw, "TELL", f"Message-class: {label}\r\nSet: local\r\n"
                )[0]
            )

        fresh, before = (
            [self.corpus[3 * self.size + number] for number in range(90)],
            bytes_written(daemon),
        )
        times = medians(
            (
                lambda new: seconds(peers.rspamd_learn, rspamd, *new),
                lambda new: seconds(tell, *new),
            ),
            fresh,
        )
        written = (bytes_written(daemon) - before) / len(fresh)
        row(f"learning one message ({written / 1000:.0f} KB written)", "Rspamd", *times, 5)

    def train_again(self):
        count = 5 * self.size
        words = (
            "train",
            "--db",
            self.root / "large.db",
            self.corpus.write(self.root / "large", range(count)),
        )
        first = ours(*words)
        row(
            f"`train` again, {count:,} unchanged",
            "first run",
            first,
            statistics.median(ours(*words) for _ in range(ROUNDS)),
            20,
            count,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--messages", type=int, default=20_000)
    args = parser.parse_args()
    if missing := [
        name
        for name in ("bogofilter", "rspamd", "redis-server", "spamc", "smtp-sink")
        if not find(name)
    ]:
        sys.exit(f"install these first: {', '.join(missing)}")
    print("| Interface | mailfilter | Peer | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark, sink = Benchmark(Corpus(args.folder), Path(scratch), args.messages), free_port()
        os.sync()
        benchmark.batch()
        with (
            running(
                ["smtp-sink", *["-u", "nobody"] * (os.geteuid() == 0), f"127.0.0.1:{sink}", 256],
                sink,
            ),
            peers.rspamd(Path(scratch) / "rspamd") as rspamd,
            Daemon(
                benchmark.db, "--relay", sink, "--allow-tell", listeners=("smtp", "milter", "spamd")
            ) as daemon,
        ):
            benchmark.listeners(daemon, rspamd)
            benchmark.proxy(daemon, sink)
            benchmark.one_message(daemon)
            benchmark.learn_one(daemon, rspamd)
        benchmark.train_again()


if __name__ == "__main__":
    main()
