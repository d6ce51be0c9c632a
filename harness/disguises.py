"""Ways to disguise a pitch. Each turns it and some innocent text into MIME fields and a body."""

import base64
from html import escape


def _part(subtype, text):
    return f"Content-Type: text/{subtype}; charset=utf-8\n\n{text}\n".encode()


def _alternative(pitch, filler):
    parts = b"--cut\n%b--cut\n%b--cut--\n" % (_part("plain", filler), _part("html", escape(pitch)))
    return b"Content-Type: multipart/alternative; boundary=cut\n\n" + parts


def _base64(pitch, _filler):
    return b"Content-Transfer-Encoding: base64\n" + _part(
        "plain", base64.encodebytes(pitch.encode()).decode()
    )


def _hidden(tag):
    return lambda pitch, filler: _part(
        "html", f"<{tag}>{escape(filler)}</{tag.split()[0]}>{escape(pitch)}"
    )


DISGUISES = {
    "none": lambda pitch, _: _part("plain", pitch),
    "hidden text": _hidden("div style='display:none'"),
    "white text": _hidden("font color=#ffffff"),
    "zero-width letters": lambda pitch, _: _part("plain", "\u200b".join(pitch)),
    "look-alike letters": lambda pitch, _: _part(
        "plain", pitch.translate(str.maketrans("aeopci", "аеоｐсí"))
    ),
    "base64": _base64,
    "HTML only": lambda pitch, _: _part("html", f"<html><body>{escape(pitch)}</body></html>"),
    "innocent text part": _alternative,
    "filler first": lambda pitch, filler: _part("plain", f"{filler}\n{pitch}"),
}
