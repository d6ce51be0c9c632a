"""One TOML file and the flags, checked and frozen into Settings.

Each setting is declared once, here. Its flag and its line in the manual are derived.
"""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mailfilter.bayes.model import MODELS, SPAM_SCORE
from mailfilter.errors import UserError, cause
from mailfilter.message.edit import SUBJECT_TAG

SYSTEM_CONFIG = "/etc/mailfilter/config.toml"
MEGABYTE = 1 << 20


class Address(NamedTuple):
    host: str  # the path, for a Unix socket
    port: int | None

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Settings(NamedTuple):
    db: str = ""
    ledger: str = ""
    spam_at: float = SPAM_SCORE
    reject_at: float | None = None
    quarantine_at: float | None = None
    subject_tag: str = ""
    on_failure: str = "pass"
    smtp: Address | None = None
    milter: Address | None = None
    spamd: Address | None = None
    metrics: Address | None = None
    allow_networks: tuple[str, ...] = ("127.0.0.0/8", "::1/128")
    allow_tell: bool = False
    socket_group: str = ""
    socket_mode: int = 0o660
    hostname: str = ""
    workers: int | None = None
    relay: Address | None = None
    relay_tls: str = "none"
    relay_ca_file: str = ""
    relay_user: str = ""
    relay_password_file: str = ""
    relay_timeout: float = 300
    max_message_mb: float = 64
    max_recipients: int = 1000
    max_connections: int = 1000
    idle_timeout: float = 600
    watch: tuple[str, ...] = ()
    spam_folders: tuple[str, ...] = ()
    ham_folders: tuple[str, ...] = ()
    ignore_folders: tuple[str, ...] = ()
    rescue_days: float = 7
    max_examples: int = 100_000
    model: str | None = None
    alpha: float | None = None
    stop_words: str | None = None
    correct_spelling: bool | None = None

    @property
    def max_message_bytes(self) -> int:
        return int(self.max_message_mb * MEGABYTE)


class Kind(NamedTuple):
    """A type of value. `parse` raises ValueError or TypeError on anything but `wanted`."""

    metavar: str
    wanted: str
    parse: Callable[[Any], Any]
    many: bool = False


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value.isprintable())
    return str(value).strip()


def _number(wanted: str, accept: Callable[[float], bool], metavar: str = "NUMBER") -> Kind:
    def parse(value: Any) -> float:
        _require(
            not isinstance(value, bool) and math.isfinite(float(value)) and accept(float(value))
        )
        return int(float(value)) if metavar == "N" else float(value)

    return Kind(metavar, wanted, parse)


def _choice(*choices: str) -> Kind:
    def parse(value: Any) -> str:
        return choices[choices.index(_text(value).lower())]

    return Kind("|".join(choices), "one of " + ", ".join(choices), parse)


def _switch(value: Any) -> bool:
    return bool(("false", "true").index(str(value).lower()))


def _address(value: Any) -> Address:
    text = _text(str(value))
    if text.lower().startswith(("unix:", "local:")):
        return Address(_path(text.partition(":")[2]), None)
    if "/" in text:
        return Address(_path(text), None)
    host, _, port = text.lower().removeprefix("inet:").rpartition(":")
    _require(0 < int(port) < 65536 and " " not in host)
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def _path(value: Any) -> str:
    _require(_text(value))
    return os.path.expanduser(_text(value))


def _network(value: Any) -> str:
    import ipaddress

    return str(ipaddress.ip_network(_text(value), strict=False))


def _mode(value: Any) -> int:
    mode = int(_text(value), 8)
    _require(0 <= mode <= 0o777)
    return mode


def _tag(value: Any) -> str:
    _require(not value or (SUBJECT_TAG.fullmatch(_text(value)) and value.isascii()))
    return _text(value)


def _url(value: Any) -> str:
    _require(_text(value).startswith(("postgresql://", "postgres://")))
    return _text(value)


def _word(value: Any) -> str:
    _require(_text(value).isascii() and " " not in _text(value))
    return _text(value)


PATH = Kind("PATH", "a path", _path)
SWITCH = Kind("", "true or false", _switch)
_ADDRESS = Kind("ADDRESS", "HOST:PORT, a port or unix:/path", _address)
_SCORE = _number("a score above 0", lambda n: n > 0, "SCORE")
_POSITIVE = _number("a number above 0", lambda n: n > 0)
_COUNT = _number("a whole number above 0", lambda n: n > 0 and n.is_integer(), "N")
_NAMES = Kind("NAME", "a list of folder names", _text, many=True)

OPTIONS: dict[str, tuple[Kind, str]] = {
    "db": (PATH, "the database; by default ~/.local/share/mailfilter/model.db"),
    "ledger": (
        Kind("URL", "a postgresql:// URL", _url),
        "a PostgreSQL ledger shared by several hosts",
    ),
    "spam_at": (_SCORE, "the score from which mail is tagged as spam"),
    "reject_at": (_SCORE, "the score from which the proxy and milter reject; 8 is advised"),
    "quarantine_at": (_SCORE, "the score from which the milter quarantines"),
    "subject_tag": (
        Kind(
            "TAG",
            'an ASCII tag with "spam", "junk" or "bulk" in brackets or stars, such as "[SPAM]"',
            _tag,
        ),
        "put this before the subject of spam, such as [SPAM]",
    ),
    "on_failure": (_choice("pass", "defer"), "what the daemon does with mail that it cannot score"),
    "smtp": (_ADDRESS, "where the SMTP proxy listens"),
    "milter": (_ADDRESS, "where the milter listens"),
    "spamd": (_ADDRESS, "where the spamd listener listens"),
    "metrics": (_ADDRESS, "where /metrics and /health are served"),
    "allow_networks": (
        Kind("NETWORK", 'a list of networks, such as ["192.0.2.0/24"]', _network, many=True),
        "the clients that may connect over TCP",
    ),
    "allow_tell": (SWITCH, "let spamd clients train with TELL"),
    "socket_group": (Kind("GROUP", "a group's name", _word), "the group of Unix sockets"),
    "socket_mode": (
        Kind("MODE", 'an octal mode in quotes, such as "660"', _mode),
        "the mode of Unix sockets",
    ),
    "hostname": (Kind("NAME", "a host name", _word), "our name in SMTP; by default the host's"),
    "workers": (_COUNT, "scoring processes; by default one a core, up to 8"),
    "relay": (_ADDRESS, "the proxy's next hop"),
    "relay_tls": (
        _choice("none", "starttls", "tls"),
        "encryption to the next hop, always verified",
    ),
    "relay_ca_file": (PATH, "certificates to trust for the next hop; by default the system's"),
    "relay_user": (Kind("NAME", "a user name", _text), "the AUTH user at the next hop"),
    "relay_password_file": (PATH, "a file that holds the AUTH password"),
    "relay_timeout": (_POSITIVE, "seconds to wait for each reply of the next hop"),
    "max_message_mb": (_POSITIVE, "the largest message, in MiB, after decompression"),
    "max_recipients": (_COUNT, "recipients a message, at the proxy"),
    "max_connections": (_COUNT, "open connections, over all listeners"),
    "idle_timeout": (_POSITIVE, "seconds that a client may stay silent"),
    "watch": (
        Kind("MAILDIR", "a list of paths", _path, many=True),
        "accounts to learn from as mail is moved; patterns work",
    ),
    "spam_folders": (_NAMES, "more folder names that mean spam"),
    "ham_folders": (_NAMES, "more folder names that mean ham, read or not"),
    "ignore_folders": (_NAMES, "more folder names to leave out"),
    "rescue_days": (
        _number("a number of days, 0 or more", lambda n: n >= 0),
        "days before unread mail that we filed as spam is learned",
    ),
    "max_examples": (_COUNT, "examples kept of each class; the oldest expire"),
    "model": (_choice(*MODELS), "the model; the database remembers it"),
    "alpha": (
        _number("a number above 0 and at most 1", lambda n: 0 < n <= 1),
        "smoothing of the textbook models; 1 at first",
    ),
    "stop_words": (
        Kind("LIST", "none, languages or a path", _path),
        "for the textbook models: none, a file, or any of"
        " english,chinese,russian; all three at first",
    ),
    "correct_spelling": (
        SWITCH,
        "let the textbook models read unknown words as the likeliest known ones",
    ),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_text(path: str, what: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise UserError(f"{what} {path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(
            f"cannot read {what} {cause(error)}; check the path and its permissions"
        ) from None


def _user_folder(variable: str, default: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(default), "mailfilter")


def find_config() -> str | None:
    usual = (
        os.path.join(_user_folder("XDG_CONFIG_HOME", "~/.config"), "config.toml"),
        SYSTEM_CONFIG,
    )
    return os.environ.get("MAILFILTER_CONFIG") or next(filter(os.path.exists, usual), None)


def _parse(name: str, value: Any, where: str) -> Any:
    kind = OPTIONS[name][0]
    try:
        if kind.many:
            return tuple(map(kind.parse, value if isinstance(value, list) else [value]))
        return kind.parse(value)
    except (ValueError, TypeError, OverflowError):
        shown = "" if name == "ledger" else f", not {value!r}"  # a URL may hold a password
        raise UserError(f"{where} must be {kind.wanted}{shown}") from None


def _unknown_key(path: str, key: str, value: object) -> UserError:
    import difflib

    if isinstance(value, dict):
        return UserError(f"{path}: there are no sections; remove the line [{key}]")
    near = difflib.get_close_matches(key.lower(), OPTIONS, 1)
    fix = f"did you mean {near[0]}?" if near else "see the keys in docs/configuration.md"
    return UserError(f"{path}: unknown key {key}; {fix}")


def _read_config(path: str) -> dict[str, Any]:
    import tomllib

    try:
        table = tomllib.loads(read_text(path, "the configuration"))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f'{path} is not valid TOML: {error}; write lines like key = "text"'
        ) from None
    values: dict[str, Any] = {}
    folder = os.path.dirname(os.path.abspath(path))
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in OPTIONS or isinstance(value, dict):
            raise _unknown_key(path, key, value)
        if name in values:
            raise UserError(f"{path}: {name} is set twice; remove one")
        values[name] = _beside(folder, name, _parse(name, value, f"{path}: {key}"))
    return values


def _beside(folder: str, name: str, value: Any) -> Any:
    """Relative paths in the file start from its folder."""
    if name == "watch":
        return tuple(os.path.join(folder, path) for path in value)
    if isinstance(value, Address) and value.port is None:
        return Address(os.path.join(folder, value.host), None)
    if OPTIONS[name][0] is PATH or (
        name == "stop_words" and os.path.isfile(os.path.join(folder, value))
    ):
        return os.path.join(folder, value)
    return value


def load_settings(config: str | None, flags: Mapping[str, Any]) -> Settings:
    path = config or find_config()
    values = _read_config(path) if path else {}
    for name in OPTIONS:
        if flags.get(name) is not None:
            values[name] = _parse(name, flags[name], flag(name))
    values.setdefault(
        "db", os.path.join(_user_folder("XDG_DATA_HOME", "~/.local/share"), "model.db")
    )
    settings = Settings(**values)
    for name in ("reject_at", "quarantine_at"):
        if values.get(name, math.inf) < settings.spam_at:
            raise UserError(
                f"{name} {values[name]:g} is below spam_at {settings.spam_at:g}, so it would stop"
                " mail that is not spam; raise it, or lower spam_at"
            )
    return settings
