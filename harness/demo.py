"""Train on synthetic mail, start the proxy before a local next hop, and send ham and spam."""

import tempfile
from pathlib import Path

from harness import synthetic
from harness.clients import send_mail
from harness.next_hop import NextHop
from harness.programs import Daemon, mailfilter


def main():
    with tempfile.TemporaryDirectory() as scratch, NextHop() as next_hop:
        db, sample = Path(scratch) / "model.db", synthetic.write_sample(Path(scratch) / "mail", 200)
        print("$ mailfilter train SAMPLE")
        print(mailfilter("train", "--db", db, sample).stdout.decode())
        with Daemon(db, "--relay", next_hop.address, "--reject-at", 6, listeners=["smtp"]) as proxy:
            port = proxy.ports["smtp"]
            print(
                f"$ mailfilter serve --smtp 127.0.0.1:{port} --relay"
                f" {next_hop.address} --reject-at 6"
            )
            print(
                f"\nSending ham: {send_mail(port, synthetic.ham())}\nThe next hop received, tagged:"
            )
            head = next_hop.deliveries[0].message.partition(b"\r\n\r\n")[0].decode()
            print(
                *(
                    f"    {line}"
                    for line in head.splitlines()
                    if line.startswith(("X-Spam", "Subject"))
                ),
                sep="\n",
            )
            print(f"\nSending spam: {send_mail(port, synthetic.spam())}")
            print(f"The next hop holds {len(next_hop.deliveries)} message of the 2 sent.")


if __name__ == "__main__":
    main()
