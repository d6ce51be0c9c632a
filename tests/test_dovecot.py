import imaplib
import shutil

import pytest

from harness import servers
from harness.clients import crlf, header_score, spamd
from harness.programs import PROJECT, Daemon, counts, mailfilter, wait_until
from harness.synthetic import ham, make_maildir, spam

pytestmark = pytest.mark.needs("root", "dovecot")
NEWSLETTER = (
    b"From: club@kites.example\nSubject: Kite festival\n\nThe kite festival needs volunteers.\n"
)


def account_with_newsletter(port, flags):
    imap = imaplib.IMAP4("127.0.0.1", port, timeout=60)
    imap.login("user", "secret")
    for folder in ("Junk", "Trash"):
        imap.create(folder)
    imap.append("INBOX", flags, None, crlf(NEWSLETTER))
    return imap


def follow_moves(imap, daemon, db):
    for source, target, expected in (
        ("INBOX", "Junk", (121, 120)),
        ("Junk", "INBOX", (120, 121)),
        ("INBOX", "Junk", (121, 120)),
        ("Junk", "Trash", (121, 120)),
    ):
        imap.select(source)
        assert imap.uid("MOVE", "1:*", target)[0] == "OK"
        wait_until(lambda expected=expected: counts(db) == expected)
        score = header_score(spamd(daemon.ports["spamd"], NEWSLETTER, "PROCESS")[1])
        assert score <= 0 if target == "INBOX" else score >= 5


@pytest.mark.parametrize("flags", [r"(\Seen)", None])
def test_the_watcher_follows_imap_moves(own_model, open_folder, flags):
    account = make_maildir(open_folder / "home/Maildir")
    with (
        servers.dovecot(open_folder) as port,
        Daemon(own_model, "--watch", account, listeners=["spamd"]) as daemon,
        account_with_newsletter(port, flags) as imap,
    ):
        follow_moves(imap, daemon, own_model)
        imap.append("INBOX", r"(\Seen)", None, crlf(ham()))
        wait_until(lambda: counts(own_model) == (121, 121))
        imap.select("INBOX")
        imap.store("1", "+FLAGS", "$Junk")
        wait_until(lambda: counts(own_model) == (122, 120))


@pytest.mark.needs("spamc")
def test_the_imapsieve_scripts_train(own_model, open_folder):
    scripts = shutil.copytree(PROJECT / "config/dovecot", open_folder / "scripts")
    with Daemon(own_model, "--allow-tell", listeners=["spamd"]) as daemon:
        (scripts / "mailfilter-learn").write_text(
            servers.snippet("dovecot/mailfilter-learn", {"783": daemon.ports["spamd"]})
        )
        extra = servers.snippet("dovecot/imapsieve.conf", {"/etc/dovecot/mailfilter": scripts})
        with (
            servers.dovecot(open_folder, extra) as port,
            account_with_newsletter(port, None) as imap,
        ):
            follow_moves(imap, daemon, own_model)


def test_sieve_files_by_our_headers(model, open_folder):
    script = shutil.copy(PROJECT / "config/dovecot/file-spam.sieve", open_folder)
    rules = f"plugin {{\n  sieve_before = {script}\n}}"
    with servers.dovecot(open_folder, "protocol lda {\n  mail_plugins = sieve\n}\n" + rules):
        for raw in (spam(), b"X-Spam-Flag: YES\n" + ham()):
            tagged = mailfilter("filter", "--db", model, stdin=raw).stdout
            servers.run(
                "/usr/lib/dovecot/dovecot-lda",
                "-c",
                open_folder / "dovecot.conf",
                "-d",
                "user",
                stdin=tagged,
            )
    (junk,), (inbox,) = (
        (open_folder / "home/Maildir" / folder).iterdir() for folder in (".Junk/new", "new")
    )
    assert junk.read_bytes().endswith(spam())
    assert inbox.read_bytes().endswith(ham())
