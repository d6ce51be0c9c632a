"""Connections to the next hop. Any failure to get a real reply is a RelayError, hence a 4xx."""

import asyncio
import ssl
from typing import NamedTuple, cast

import aiosmtplib

from mailfilter.config import Settings, read_text
from mailfilter.errors import UserError, cause
from mailfilter.frontends.smtp.codec import format_reply, framed, xforward_commands

CONNECT_SECONDS = 30
KEPT_SECONDS = 2  # an idle connection ties up a process of the next hop
MESSAGES_A_CONNECTION = 100
_FAILURES = (aiosmtplib.SMTPException, OSError)


class RelayError(Exception):
    pass


class Reply(NamedTuple):
    code: int
    text: str

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300

    def __bytes__(self) -> bytes:
        return format_reply(*self)


def _checked(response: aiosmtplib.SMTPResponse, expected: int) -> Reply:
    if response.code // 100 not in (expected // 100, 4, 5):
        raise RelayError(f"unexpected reply {response.code}")
    return Reply(response.code, response.message)


class Link:
    def __init__(self, client: aiosmtplib.SMTP, timeout: float) -> None:
        self.client = client
        self.messages = 0
        self.expiry: asyncio.TimerHandle | None = None
        self._timeout = timeout

    async def command(self, line: bytes, expected: int = 250) -> Reply:
        try:
            return _checked(
                await self.client.execute_command(line, timeout=self._timeout), expected
            )
        except _FAILURES as error:
            raise RelayError(cause(error)) from None

    async def begin(self, mail_command: bytes, forwarded: dict[str, str]) -> Reply:
        offered = self.client.esmtp_extensions.get("xforward", "").upper().split()
        for command in xforward_commands(forwarded, offered):
            if not (reply := await self.command(command)).ok:
                raise RelayError(f"XFORWARD was refused: {reply.code} {reply.text}")
        return await self.command(mail_command)

    async def send(self, trace: bytes, message: bytes) -> Reply:
        """aiosmtplib's own DATA would turn every bare CR into a line break."""
        ready = await self.command(b"DATA", 354)
        if ready.code != 354:
            return ready
        if not (protocol := self.client.protocol):
            raise RelayError("the connection was lost")
        try:
            protocol.write(framed(trace, message))
            return _checked(await protocol.read_response(self._timeout), 250)
        except _FAILURES as error:
            raise RelayError(cause(error)) from None

    def abort(self) -> None:
        """Drops unsent data too, so half a message never gets its final dot."""
        if transport := self.client.transport:
            cast(asyncio.WriteTransport, transport).abort()
        self.client.close()

    def quit(self) -> None:
        if self.client.protocol and self.client.is_connected:
            self.client.protocol.write(b"QUIT\r\n")
        self.client.close()


class NextHop:
    def __init__(self, settings: Settings, hostname: str) -> None:
        if not settings.relay:
            raise UserError("the proxy needs a next hop; give --relay HOST:PORT")
        self.address = settings.relay
        self.extensions: dict[str, str] | None = None
        self._settings, self._hostname = settings, hostname
        self._tls = _tls_context(settings)
        self._password = _password(settings)
        self._kept: list[Link] = []

    async def connect(self) -> Link:
        settings, (host, port) = self._settings, self.address
        client = aiosmtplib.SMTP(
            hostname=None if port is None else host,
            port=port,
            socket_path=host if port is None else None,
            local_hostname=self._hostname,
            timeout=min(CONNECT_SECONDS, settings.relay_timeout),
            use_tls=settings.relay_tls == "tls",
            start_tls=settings.relay_tls == "starttls",
            tls_context=self._tls,
        )
        try:
            await client.connect()
            await _greet(client)
            if settings.relay_user:
                await client.login(settings.relay_user, self._password)
        except BaseException as error:
            client.close()
            if isinstance(error, aiosmtplib.SMTPAuthenticationError):  # may echo the password
                raise RelayError(
                    f"AUTH as {settings.relay_user} was refused with {error.code}"
                ) from None
            if isinstance(error, (*_FAILURES, ValueError)):
                raise RelayError(cause(error)) from None
            raise
        self.extensions = dict(client.esmtp_extensions)
        return Link(client, settings.relay_timeout)

    async def begin(self, mail_command: bytes, forwarded: dict[str, str]) -> tuple[Link, Reply]:
        """Open a transaction. A kept connection may be stale, so its failure is no answer."""
        while True:
            kept = self._kept.pop() if self._kept else None
            link = kept or await self.connect()
            if link.expiry:
                link.expiry.cancel()
            try:
                reply = await link.begin(mail_command, forwarded)
            except BaseException as error:
                link.abort()
                if not (kept and isinstance(error, RelayError)):
                    raise
                self.close()
                continue
            if not kept or reply.code != 421:
                return link, reply
            link.abort()

    def keep(self, link: Link) -> None:
        """For a connection that is between transactions."""
        link.messages += 1
        if link.messages > MESSAGES_A_CONNECTION:
            link.quit()
        else:
            link.expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._expire, link)
            self._kept.append(link)

    def _expire(self, link: Link) -> None:
        if link in self._kept:
            self._kept.remove(link)
            link.quit()

    def close(self) -> None:
        while self._kept:
            self._kept.pop().quit()


async def _greet(client: aiosmtplib.SMTP) -> None:
    if client.is_ehlo_or_helo_needed:
        try:
            await client.ehlo()
        except aiosmtplib.SMTPHeloError:
            await client.helo()


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.relay_tls == "none":
        return None
    if settings.relay and settings.relay.port is None:
        raise UserError("relay_tls needs a host name to verify; give relay as HOST:PORT")
    try:
        return ssl.create_default_context(cafile=settings.relay_ca_file or None)
    except OSError as error:
        raise UserError(
            f"relay_ca_file {settings.relay_ca_file}: {cause(error)}; give a PEM file"
        ) from None


def _password(settings: Settings) -> str:
    if bool(settings.relay_user) != bool(settings.relay_password_file):
        raise UserError("relay_user and relay_password_file go together; set both or neither")
    if not settings.relay_user:
        return ""
    if settings.relay_tls == "none":
        raise UserError(
            'AUTH would send the password in the clear; set relay_tls to "starttls" or "tls"'
        )
    return read_text(settings.relay_password_file, "relay_password_file").rstrip("\n")
