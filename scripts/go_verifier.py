"""Ask mmgate whose handshake this is, instead of trying every secret.

Put this file beside mtprotoproxy.py; docs/api.md has the lines to change there.
MMGATE_VERIFY is the address of the gateway's [verify] listen, 127.0.0.1:9999
unless set.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Collection
from typing import BinaryIO

HANDSHAKE_LEN = 64
TIMEOUT = 1.0  # seconds; the worker's other clients wait meanwhile
PAUSE = 5.0  # seconds without a try after the gateway has failed to answer
MAX_ANSWER = 4096

# The reasons that say nothing about the handshake.
UNAVAILABLE = "unavailable"
UNDECIDED = (UNAVAILABLE, "scan_busy")


class Verifier:
    """One connection to the verify service, opened when it is first needed."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal():
            raise ValueError(f"MMGATE_VERIFY is {address!r}; write it like 127.0.0.1:9999")
        self._address = (host.strip("[]"), int(port))
        self._lock = threading.Lock()
        self._link: tuple[socket.socket, BinaryIO] | None = None
        self._retry_at = 0.0

    def verify(self, handshake: bytes) -> tuple[str | None, str]:
        """Return (user, "ok"), or (None, the reason)."""
        if len(handshake) != HANDSHAKE_LEN:
            return None, "stranger"
        with self._lock:
            if time.monotonic() < self._retry_at:
                return None, UNAVAILABLE
            try:
                return self._ask_twice(handshake)
            except (OSError, ValueError) as error:
                self._close()
                self._retry_at = time.monotonic() + PAUSE
                print(f"go_verifier: no answer from mmgate at {self._address}: {error}", file=sys.stderr)
                return None, UNAVAILABLE

    def _ask_twice(self, handshake: bytes) -> tuple[str | None, str]:
        try:
            return self._ask(handshake)
        except ConnectionError:  # a restart or an upgrade closed the old connection
            self._close()
            return self._ask(handshake)

    def _ask(self, handshake: bytes) -> tuple[str | None, str]:
        if self._link is None:
            connection = socket.create_connection(self._address, TIMEOUT)
            self._link = connection, connection.makefile("rb")
        connection, answers = self._link
        connection.sendall(handshake)
        line = answers.readline(MAX_ANSWER)
        if not line.endswith(b"\n"):
            raise ConnectionError("the answer was cut short")
        answer = json.loads(line)
        if not isinstance(answer, dict) or "success" not in answer:
            raise ValueError("this is not the verify service")
        if answer["success"]:
            return str(answer.get("user")), "ok"
        return None, str(answer.get("reason", "stranger"))

    def _close(self) -> None:
        if self._link is not None:
            connection, answers = self._link
            self._link = None
            answers.close()
            connection.close()


verify = Verifier(os.environ.get("MMGATE_VERIFY", "127.0.0.1:9999")).verify


def candidates(handshake: bytes, users: Collection[str]) -> Collection[str]:
    """Return the users whose secrets are worth trying: one, none, or all if the gateway cannot say."""
    user, reason = verify(handshake)
    if user is not None and user in users:
        return [user]
    # The worker may know a user's secret under another name.
    return users if user is not None or reason in UNDECIDED else []
