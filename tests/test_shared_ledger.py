from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from harness import servers
from harness.clients import spamd
from harness.programs import Daemon, counts, mailfilter, score, wait_until
from harness.synthetic import deliver, ham, make_maildir, spam, write_sample
from mailfilter.message.example import as_example
from mailfilter.store import shared
from mailfilter.store.ledger import Entry

pytestmark = pytest.mark.needs("initdb")
LAG = "mailfilter_ledger_lag_seconds"


@pytest.fixture
def postgres(open_folder):
    with servers.Postgres(open_folder / "pg") as server:
        yield server


def tell(daemon, raw, label):
    return spamd(daemon.ports["spamd"], raw, "TELL", f"Message-class: {label}\r\nSet: local\r\n")[0]


def converged(dbs):
    ledgers = {mailfilter("export", "--db", db).stdout for db in dbs}
    return len(ledgers) == 1 and len({(score(db, spam()), score(db, ham())) for db in dbs}) == 1


def test_three_hosts_converge_through_an_outage(postgres, tmp_path):
    dbs, ledger = [tmp_path / f"{n}.db" for n in range(4)], ("--ledger", postgres.url)
    account = make_maildir(tmp_path / "Maildir")
    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:

        def start(db, *flags):
            return stack.enter_context(
                Daemon(
                    db,
                    *ledger,
                    "--allow-tell",
                    "--workers",
                    1,
                    *flags,
                    listeners=["spamd", "metrics"],
                )
            )

        def train(host):
            mailfilter(
                "train",
                "--db",
                dbs[host],
                *ledger,
                write_sample(tmp_path / str(host), 60, first=40 * host),
            )
            for number in range(1000, 1005):  # the hosts disagree about these
                assert " 0 EX_OK" in tell(daemons[host], spam(number), ("spam", "ham")[host % 2])

        daemons = [start(dbs[0], "--watch", account), start(dbs[1]), start(dbs[2])]
        list(pool.map(train, range(3)))
        wait_until(lambda: all(sum(counts(db)) == 285 for db in dbs[:3]))

        postgres.stop()
        deliver(account / ".Junk", spam(2000), 2000)
        assert b"X-Spam-Score" in spamd(daemons[1].ports["spamd"], spam(), "PROCESS")[1]
        assert " 75 " in tell(daemons[1], spam(3000), "spam")
        refused = mailfilter(
            "train", "--db", dbs[2], *ledger, "--spam", "-", stdin=spam(), check=False
        )
        assert (refused.returncode, b"training cannot proceed" in refused.stderr) == (1, True)
        wait_until(lambda: daemons[1].metric(LAG) > 3)

        postgres.start()
        mailfilter("forget", "--db", dbs[1], *ledger, tmp_path / "0/ham")
        daemons.append(start(dbs[3]))
        wait_until(lambda: all(sum(counts(db) or ()) == 226 for db in dbs))
        wait_until(lambda: converged(dbs), 40)
        wait_until(lambda: daemons[1].metric(LAG) < 3)
        assert (
            postgres.password
            not in "".join(daemon.log for daemon in daemons) + refused.stderr.decode()
        )


def test_a_slow_commit_is_not_overtaken(postgres, db):
    identity, dated, packed = as_example(ham())
    with (
        shared.connect(postgres.url) as slow,
        ThreadPoolExecutor() as pool,
        psycopg.connect(postgres.url, autocommit=True) as observer,
    ):
        with slow.transaction():
            slow.add([Entry(identity, False, dated, packed)])
            later = pool.submit(
                mailfilter,
                "train",
                "--db",
                db,
                "--ledger",
                postgres.url,
                "--spam",
                "-",
                stdin=spam(),
            )
            wait_until(
                lambda: observer.execute("select 1 from pg_locks where not granted").fetchone()
            )
        later.result()
    assert counts(db) == (1, 1)


def test_a_host_that_missed_the_tombstones_starts_over(postgres, db, sample, monkeypatch):
    mailfilter("train", "--db", db, "--ledger", postgres.url, sample)
    monkeypatch.setattr(shared, "TOMBSTONES_KEPT", 1)
    with shared.connect(postgres.url) as ledger:
        for number in range(3):
            with ledger.transaction():
                ledger.remove([as_example(spam(number)).identity])
        assert ledger.position().purged
    mailfilter("rebuild", "--db", db, "--ledger", postgres.url)
    assert counts(db) == (117, 120)


def test_a_local_ledger_moves_over_and_is_never_dropped(postgres, own_model, model):
    flags = ("--db", own_model, "--ledger", postgres.url)
    assert (
        b"240 examples"
        in mailfilter("train", *flags, "--spam", "-", stdin=spam(), check=False).stderr
    )
    mailfilter("import", *flags, stdin=mailfilter("export", "--db", own_model).stdout)
    assert converged([own_model, model])
    assert (
        b"give --ledger"
        in mailfilter("train", "--db", own_model, "--spam", "-", stdin=spam(), check=False).stderr
    )


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter%zz2@127.0.0.1:1/db",
        "postgresql://u:hunter2@[::1/db",
        "postgresql://127.0.0.1:1/?password=hunter2&x",
    ],
)
def test_a_malformed_url_does_not_leak_its_password(db, url):
    done = mailfilter("rebuild", "--db", db, "--ledger", url, check=False)
    assert (done.returncode, b"hunter" in done.stderr) == (1, False)
