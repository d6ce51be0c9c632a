"""The text of an HTML part that a reader sees, in linear time.

`html.parser` is quadratic on unclosed tags and raises on some declarations.
"""

import html
import re
from functools import lru_cache
from typing import NamedTuple

_TAG = re.compile(
    r"<(!--(?:-?>|(?:[^-]++|-(?!-!?>))*(?:--!?>)?)"
    r"|(?i:style|script|title)(?=[\s>/])(?:[^<]++|<(?!/(?i:style|script|title|head)|(?i:body)))*"
    r"""|[a-zA-Z/!?](?:[^>=]++|=\s*+(?:"[^"]{0,2000}+"|'[^']{0,2000}+')?)*>?)"""
)
_NAME = re.compile(r"/?[a-z][^\s/>]{0,20}")
_HIDING = re.compile(
    r"display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?:\.0+)?(?![.\d])"
    r"|(?:left|top|text-indent)\s*:\s*-\d{3}|max-height\s*:\s*0(?![.\d])"
)
_HIDDEN_ATTRIBUTE = re.compile(r"\shidden[\s>=/]")
_QUOTED = re.compile(r"""\"[^"]*"|'[^']*'""")
_MEDIA_BLOCK = re.compile(r"@media[^{]{0,200}+\{(?:[^{}]*+\{[^{}]*+\})*")
_FONT_SIZE = re.compile(r"font-size\s*:\s*(\d{0,4}(?:\.\d{1,4})?)\s*(px|pt)?")
_WHITE = r"(?:#?f[c-f]f[c-f]f[c-f]|#fff\b|white|rgba?\(\s*25\d\s*,\s*25\d\s*,\s*25\d|transparent)"
_COLOUR = re.compile(rf"""(?<![\w-])color\s*[:=][\s"']*+({_WHITE})?""")
_BACKDROP = re.compile(rf"""(?:bgcolor|background(?:-color|-image)?)\s*[:=][\s"']*+(?!{_WHITE})""")
_SELECTORS = re.compile(r"""\s(?:class|id)\s*=\s*(?:["']([^"']*+)|([\w-]+))""")
_LONG_NUMBER = re.compile(r"&#(?=\d{9})0*(\d{1,8})\d*")
_BLOCKS = re.compile(
    "address|article|blockquote|body|br|center|d[dlt]|div|footer|form|h[1-6r]|header|img|li|[ou]l"
    "|option|p|pre|section|table|t[dhr]"
)
_EMPTY = re.compile("area|base|br|col|hr|img|input|link|meta|source|wbr|style|")
_MAX_TAG = 2000


class _Tag(NamedTuple):
    name: str
    closes: bool
    gap: str
    hidden: bool
    tiny: bool | None  # None: inherited
    white: bool | None
    backdrop: bool
    selectors: tuple[str, ...]
    styled: bool


class Page(NamedTuple):
    text: str
    tags: list[str]


@lru_cache(maxsize=2048)
def _read_tag(source: str) -> _Tag:
    source = source.lower()
    found = _NAME.match(source)
    name = found[0].lstrip("/") if found else ""
    hidden = backdrop = False
    tiny = white = None
    selectors: tuple[str, ...] = ()
    if len(source) > len(name) + 2 and not _EMPTY.fullmatch(name):
        hidden = ("style" in source and bool(_HIDING.search(source))) or (
            "hidden" in source and bool(_HIDDEN_ATTRIBUTE.search(_QUOTED.sub("", source)))
        )
        if (size := _FONT_SIZE.search(source)) and size[1]:
            tiny = float(size[1]) <= (2 if size[2] else 0.1)
        if "color" in source and (colour := _COLOUR.search(source)):
            white = bool(colour[1])
        backdrop = ("bgcolor" in source or "background" in source) and bool(
            _BACKDROP.search(source)
        )
        if "class" in source or "id" in source:
            selectors = tuple(" ".join(a + b for a, b in _SELECTORS.findall(source)).split())
    styled = name == "style" or hidden or backdrop or tiny is not None or white is not None
    gap = " " if _BLOCKS.fullmatch(name) else ""
    return _Tag(name, source[0] == "/", gap, hidden, tiny, white, backdrop, selectors, styled)


def _shortened(tag: str) -> str:
    return tag[: _MAX_TAG // 2] + tag[-_MAX_TAG // 2 :]


def _hidden_selectors(sheet: str) -> set[str]:
    """Classes and ids that a style sheet hides on every screen."""
    names = set()
    for rule in _MEDIA_BLOCK.sub("", sheet.lower().partition(">")[2]).split("}"):
        selectors, _, style = rule.partition("{")
        if _HIDING.search(style):
            names |= {s.strip().replace("#", ".").rpartition(".")[2] for s in selectors.split(",")}
    return names


def read_html(source: str) -> Page:
    pieces = _TAG.split(source)
    shown, sources = [pieces[0]], pieces[1::2]
    tags = [_read_tag(tag if len(tag) < _MAX_TAG else _shortened(tag)) for tag in sources]
    hidden_selectors: set[str] = set()
    # Only elements that change visibility are stacked, each with its depth among its namesakes.
    depth: dict[str, int] = {}
    stack: list[tuple[str, int, tuple[bool, bool, bool, bool]]] = []
    hidden = tiny = white = backdrop = False
    for source_tag, tag, text in zip(sources, tags, pieces[2::2], strict=True):
        if not (stack or tag.styled or hidden_selectors):
            shown.append(tag.gap + text)
            continue
        name = tag.name
        if tag.closes:
            level = depth.get(name, 0)
            if level:
                depth[name] = level - 1
                for place in range(len(stack) - 1, max(len(stack) - 5, -1), -1):
                    if stack[place][:2] == (name, level):
                        hidden, tiny, white, backdrop = stack[place][2]
                        del stack[place:]
                        break
        else:
            level = depth[name] = depth.get(name, 0) + 1
            if name == "style":
                hidden_selectors |= _hidden_selectors(source_tag)
                continue
            by_sheet = bool(hidden_selectors) and not hidden_selectors.isdisjoint(tag.selectors)
            if tag.styled or by_sheet:
                stack.append((name, level, (hidden, tiny, white, backdrop)))
                hidden = hidden or tag.hidden or by_sheet
                tiny = tiny if tag.tiny is None else tag.tiny
                white = white if tag.white is None else tag.white
                backdrop = backdrop or tag.backdrop
        if not (hidden or tiny or (white and not backdrop)):
            shown.append(tag.gap + text)
    visible = "".join(shown)
    if "&" in visible:  # int() refuses a reference of thousands of digits
        visible = html.unescape(_LONG_NUMBER.sub(r"&#\1", visible.replace("&nbsp;", " ")))
    return Page(visible, list(dict.fromkeys([tag.name for tag in tags if not tag.closes])))
