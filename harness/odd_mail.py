"""Synthetic mail that is large or malformed, built on demand."""

from harness import synthetic

MB = 1 << 20
HEAD = synthetic.header(True, 9000).encode()
PITCH = synthetic.sentences(True, 9000, 14).encode()


def _mixed(*parts):
    return (
        HEAD
        + b"Content-Type: multipart/mixed; boundary=b\n\n--b\n"
        + b"\n--b\n".join(parts)
        + b"\n--b--\n"
    )


def _typed(content_type, body):
    return HEAD + b"Content-Type: %b\n\n%b" % (content_type, body)


def _nested(depth):
    levels = (
        b"Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n" % (n, n) for n in range(depth)
    )
    return HEAD + b"".join(levels) + b"\n" + PITCH


def _attachment(size):
    return b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n" + (
        b"QUJD" * 19 + b"\n"
    ) * (size // 77)


HIDING_A_PITCH = {
    "attachment first": lambda: _mixed(_attachment(20 * MB), b"\n" + PITCH),
    "broken header line": lambda: b"broken line\n" + HEAD + b"\n" + PITCH,
    "many parts": lambda: _mixed(*[b"Content-Type: image/gif\n\nx"] * 30_000, b"\n" + PITCH),
    "deep nesting": lambda: _nested(3000),
    "deeper nesting": lambda: _nested(20_000),
    "many fields": lambda: b"X-Pad: x\n" * 100_000 + HEAD + b"\n" + PITCH,
    "white space": lambda: HEAD + b"\n" + b" \n" * MB + PITCH,
    "long comment": lambda: _typed(b"text/html", b"<!--" + b"x " * MB + b"-->" + PITCH),
    "nul bytes": lambda: HEAD + b"X-Nul: \0\xff\n\n\0" + PITCH,
}
COSTLY = {
    "empty": lambda: b"",
    "50 MB attachment": lambda: _mixed(_attachment(50 * MB), b"\n" + PITCH),
    "one line": lambda: HEAD + b"\n" + b"x" * 50 * MB,
    "one header line": lambda: b"Subject: " + b"x" * 50 * MB,
    "blank lines": lambda: HEAD + b"\r\n" * 25 * MB,
    "folded lines": lambda: HEAD + b" x\n" * 16 * MB,
    "escaped lines": lambda: HEAD + b"\n" + b">From \n" * 7 * MB,
    "dashes": lambda: _mixed(b"--\n" * 16 * MB),
    "forwarded": lambda: _mixed(*[b"Content-Type: message/rfc822\n\n" * 30] * 50_000),
    "part headers": lambda: _mixed(*[b"Content-Type: a/b\n" * 700] * 4000),
    "near misses": lambda: _mixed(*[b"Content-Type \n" * 1100] * 4000),
    "unclosed tags": lambda: _typed(b"text/html", b"<a b='" * MB),
    "distinct tags": lambda: _typed(b"text/html", b"".join(b"<p color=%d>" % n for n in range(MB))),
    "long tags": lambda: _typed(
        b"text/html", b"".join(b"<p %d%b>" % (n, b"'\" " * 1300) for n in range(500))
    ),
    "style sheets": lambda: _typed(b"text/html", b"<style>" + b"@media{" * MB),
    "semicolons": lambda: _mixed(
        *[b'Content-Type: text/a; n%d="%b\n\nx' % (n, b";" * 990) for n in range(4000)]
    ),
    "encoded words": lambda: (b"To: " + b"=?x?q?" * 240 + b"\n") * 5000,
    "subject tags": lambda: (b"Subject: " + b"[spam]*" * 20_000 + b"\n") * 100,
    "ligatures": lambda: HEAD + b"\n" + "\ufdfa".encode() * MB,
}
