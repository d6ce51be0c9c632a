"""What a worker does for its front ends: admit clients, decide, log, and learn."""

import asyncio
import ipaddress
import json
import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from mailfilter.bayes.model import label_name
from mailfilter.bayes.ngram import NgramModel
from mailfilter.config import Settings
from mailfilter.daemon.board import Board
from mailfilter.decision import Decision
from mailfilter.engine import Engine
from mailfilter.frontends.service import Client, RefusedError
from mailfilter.message.example import as_example
from mailfilter.store.loader import TableCache
from mailfilter.training.session import open_session

log = logging.getLogger("mailfilter")
INLINE_BYTES = 50_000  # scored sooner than a thread could be woken
_PLAIN_VALUE = re.compile(r"[\w.:@+/-]+", re.ASCII)


def _logged(value: object) -> str:
    """Quoted unless plain, so that text from mail cannot pose as another field or line."""
    text = str(value)[:300]
    return text if _PLAIN_VALUE.fullmatch(text) else json.dumps(text)


class WorkerService:
    def __init__(self, settings: Settings, hostname: str, board: Board) -> None:
        self.settings, self.hostname = settings, hostname
        self.engine = Engine(settings)
        self.clients: set[Client] = set()
        self._board = board
        self._networks = [ipaddress.ip_network(network) for network in settings.allow_networks]
        self._is_allowed = lru_cache(maxsize=1024)(self._in_networks)
        self._scorers, self._learner = ThreadPoolExecutor(4), ThreadPoolExecutor(1)
        self._learner_tables = TableCache()

    def _in_networks(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._networks)

    def admit(self, transport: asyncio.BaseTransport, hang_up: Callable[[], None]) -> Client:
        peer = transport.get_extra_info("peername")
        address = peer[0] if isinstance(peer, tuple) else ""
        # A TCP client with no address has already gone.
        allowed = (
            self._is_allowed(address)
            if address
            else not isinstance(transport.get_extra_info("sockname"), tuple)
        )
        if not allowed or sum(self._board.column("connections")) >= self.settings.max_connections:
            refusal = RefusedError(full=allowed)
            self._board.add("refused")
            log.warning("refused client=%s: %s", address or "local", refusal)
            raise refusal
        client = Client(address, hang_up)
        self.clients.add(client)
        self._board.set("connections", len(self.clients))
        return client

    def release(self, client: Client) -> None:
        self.clients.discard(client)
        self._board.set("connections", len(self.clients))

    async def decide(self, raw: bytes) -> Decision:
        started = time.perf_counter()
        if len(raw) <= INLINE_BYTES and isinstance(self.engine.model.last, NgramModel):
            decision = self.engine.decide(raw)
        else:
            decision = await asyncio.get_running_loop().run_in_executor(
                self._scorers, self.engine.decide, raw
            )
        self._board.add("scoring_seconds", time.perf_counter() - started)
        self._board.add("scored")
        return decision

    def too_large(self) -> Decision:
        return self.engine.too_large()

    def record(
        self, frontend: str, client: str, size: int, decision: Decision, **more: object
    ) -> None:
        self._board.add(f"{frontend} {decision.verdict}")
        self._board.add(f"{frontend} {decision.action}")
        if decision.reason == "error":
            self._board.set("failed_at", time.monotonic())
        if decision.reason:
            outcome = f"reason={decision.reason} cause={_logged(decision.detail)}"
        else:
            outcome = f"score={decision.score:.2f}"
        details = "".join(f" {name}={_logged(value)}" for name, value in more.items())
        log.log(
            logging.WARNING if decision.reason else logging.INFO,
            "%s verdict=%s %s action=%s size=%d client=%s%s",
            *(
                frontend,
                decision.verdict,
                outcome,
                decision.action,
                size,
                _logged(client or "local"),
                details,
            ),
        )

    async def learn(self, raw: bytes, is_spam: bool | None) -> bool:
        return await asyncio.get_running_loop().run_in_executor(
            self._learner, self._learn, raw, is_spam
        )

    def _learn(self, raw: bytes, is_spam: bool | None) -> bool:
        example = as_example(raw)
        with open_session(self.settings, self._learner_tables) as session:
            if is_spam is None:
                changed = bool(session.forget([example.identity]))
            else:
                teacher = session.teacher()
                teacher.learn(example, is_spam)
                changed = teacher.finish().changed
            session.apply()
        log.info(
            "tell label=%s changed=%s",
            "forget" if is_spam is None else label_name(is_spam),
            changed,
        )
        return changed
