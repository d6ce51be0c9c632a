"""The fault run: numbered mail over every front end while everything around it fails.

Senders retry as a mail server would. A message is lost if it was accepted and never arrived,
or was refused for good by anyone but the next hop.
"""

import argparse
import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from pathlib import Path

from harness import clients, synthetic
from harness.next_hop import STAGES, NextHop
from harness.programs import ENVIRONMENT, MAILFILTER, Daemon, counts, mailfilter

FRONTENDS = ("smtp", "milter", "spamd")
ATTEMPTS = 400
FAULT_SECONDS = 0.7
HOP_REFUSAL = "554 5.6.0 refused by the next hop"
DISK_MB = 96
# Root would read an unreadable database regardless.
OBEY_MODES = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
)


def numbered(number):
    """One in five is spam. The body tests dots, 8-bit bytes and a long line."""
    body = b".\n..\n\xe9\xff\n" + b"x" * (number % 1500) + b"\n"
    return clients.crlf(
        b"X-Number: %d\n" % number + synthetic.message(number % 5 == 0, 10_000 + number) + body
    )


class Run:
    def __init__(self, scratch, stack):
        self._scratch, self._chance = scratch, random.Random(1)
        self.disk = self._small_disk(stack)
        self.db, self._good = scratch / "disk/model.db", scratch / "good.db"
        mailfilter("train", "--db", self._good, synthetic.write_sample(scratch / "first", 100))
        synthetic.write_sample(scratch / "more", 600, first=100)
        self._restore()
        self.hop = stack.enter_context(NextHop())
        self.hop.fault, self.hop.stall_seconds = self._hop_fault, 2.5
        flags = ("--relay", self.hop.address, "--relay-timeout", 2, "--reject-at", 5)
        self.daemon = stack.enter_context(
            Daemon(self.db, *flags, listeners=FRONTENDS, prefix=OBEY_MODES)
        )
        self.tally, self.faults = Counter(), Counter()
        self.accepted, self.problems = set(), []
        self.stopping = threading.Event()

    def _small_disk(self, stack):
        folder = self._scratch / "disk"
        folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m", "tmpfs", folder]
        if subprocess.run(command, capture_output=True).returncode:
            return None
        stack.callback(subprocess.run, ["umount", "--lazy", folder])
        return folder

    def _hop_fault(self, stage, _line):
        if stage not in STAGES or self._chance.random() > 0.02:
            return None
        replies = (
            ("451 4.3.0 later", "421 4.3.2 closing", HOP_REFUSAL)
            if stage not in ("BODY", "AFTER")
            else ()
        )
        fault = self._chance.choice(
            ("drop", "drop", *replies, *(("stall",) if stage != "BODY" else ()))
        )
        self.faults[f"next hop {fault[:5].split()[0]}"] += 1
        return fault

    def _restore(self):
        shutil.copy(self._good, self.db.with_suffix(".new"))
        for suffix in ("-wal", "-shm"):
            Path(f"{self.db}{suffix}").unlink(missing_ok=True)
        self.db.with_suffix(".new").replace(self.db)

    def _train(self):
        command = [MAILFILTER, "train", "--db", self.db, self._scratch / "more"]
        return subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def _expect_model(self, after):
        if (
            not counts(self.db)
            or mailfilter(
                "classify", "--db", self.db, stdin=synthetic.ham(), check=False
            ).returncode
        ):
            self.problems.append(f"no usable model after {after}")

    def kill_worker(self):
        with suppress(ProcessLookupError):
            os.kill(self._chance.choice(self.daemon.children()), signal.SIGKILL)

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon.start()

    def reload(self):
        self.daemon.process.send_signal(signal.SIGHUP)

    def train(self):
        self._train().wait()
        self._expect_model("training")

    def kill_training(self):
        with self._train() as training:
            time.sleep(self._chance.uniform(0.3, 1.5))
            training.kill()
        self._expect_model("a killed training")

    def fill_disk(self):
        """Where no small disk can be mounted, a limit on file size fails the writes."""
        if self.disk:
            with suppress(OSError):
                (self.disk / "filler").write_bytes(bytes(DISK_MB << 20))
            self._train().wait()
            (self.disk / "filler").unlink()
        else:
            limited = [
                "prlimit",
                "--fsize=100000",
                MAILFILTER,
                "train",
                "--db",
                self.db,
                self._scratch / "more",
            ]
            subprocess.run(limited, env=ENVIRONMENT, capture_output=True)
        self._expect_model("a full disk")

    def lock_database(self):
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.db, isolation_level=None)) as db:
            db.executescript(
                "pragma locking_mode = exclusive; begin exclusive; delete from folders"
            )
            time.sleep(1.2)

    def replace_database(self):
        self._restore()

    def truncate_database(self):
        os.truncate(self.db, self._chance.choice((0, 100, 50_000)))
        time.sleep(FAULT_SECONDS)

    def hide_database(self):
        self.db.chmod(0)
        time.sleep(1.2)

    def cause_faults(self):
        order = (
            self.kill_worker,
            self.kill_training,
            self.lock_database,
            self.truncate_database,
            self.kill_daemon,
        )
        for fault in cycle(
            (
                *order,
                self.fill_disk,
                self.hide_database,
                self.reload,
                self.train,
                self.replace_database,
            )
        ):
            if self.stopping.wait(FAULT_SECONDS):
                return
            fault()
            self.faults[fault.__name__.replace("_", " ")] += 1
            if fault in (self.truncate_database, self.hide_database):
                self._restore()

    def _smtp(self, number, raw):
        reply = clients.send_mail(self.daemon.ports["smtp"], raw)
        if reply.startswith("250"):
            self.accepted.add(number)
            return "relayed"
        if reply.startswith("5"):
            return "refused by the next hop" if reply == HOP_REFUSAL else "spam"
        return None

    def _milter(self, _number, raw):
        with clients.Milter(self.daemon.ports["milter"]) as client:
            packets = client.send(raw)
        if packets[-1][0] == b"y":
            return "spam"
        if {command for command, _ in packets} != {b"i", b"c"}:
            return "altered"
        return self._outcome(clients.inserted_fields(packets)["X-Spam-Status"].encode())

    def _spamd(self, _number, raw):
        head, body = clients.spamd(self.daemon.ports["spamd"], raw, "PROCESS")
        if f"Content-length: {len(body)}\r\n" not in head:
            return None  # cut short: spamc would keep the original
        if clients.without_our_headers(body) != raw:
            return "altered"
        return "spam" if "Spam: True" in head else self._outcome(body)

    @staticmethod
    def _outcome(marked):
        return "passed unscored" if b"not scored" in marked else "passed"

    def send(self, number):
        attempt, outcome = (self._smtp, self._milter, self._spamd)[number % 3], None
        for _ in range(ATTEMPTS):
            with suppress(OSError):
                if outcome := attempt(number, numbered(number)):
                    break
            self.tally["retries"] += 1
            time.sleep(0.1)
        if outcome is None or (outcome == "spam" and number % 5):
            return "lost"
        return outcome


def run(messages, connections, seconds):
    """Returns the tally. Mail is spread over at least `seconds`, so that every fault meets some."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        ExitStack() as stack,
        ThreadPoolExecutor(connections + 1) as pool,
    ):
        trial, started = Run(Path(scratch), stack), time.monotonic()
        faults = pool.submit(trial.cause_faults)

        def send(number):
            time.sleep(
                max(
                    started
                    + seconds * (number // connections * connections) / messages
                    - time.monotonic(),
                    0,
                )
            )
            return trial.send(number)

        try:
            tally = Counter(pool.map(send, range(messages))) + trial.tally
        finally:
            trial.stopping.set()
        faults.result()
    arrived = Counter()
    for _, raw in trial.hop.deliveries:
        number = int(re.search(rb"X-Number: (\d+)", raw)[1])
        arrived[number] += 1
        tally["altered"] += clients.without_our_headers(raw) != numbered(number)
    tally["lost"] += len(trial.accepted - arrived.keys())
    tally["delivered twice"] = arrived.total() - len(arrived)
    tally["broken models"] = len(trial.problems)
    return tally, trial.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=21_000)
    parser.add_argument("--connections", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=90)
    args = parser.parse_args()
    tally, faults = run(args.messages, args.connections, args.seconds)
    print("faults:", dict(faults), "\noutcomes:", dict(tally))
    print(f"{args.messages} messages: {tally['lost']} lost, {tally['altered']} altered")
    sys.exit(bool(tally["lost"] or tally["altered"] or tally["broken models"]))


if __name__ == "__main__":
    main()
