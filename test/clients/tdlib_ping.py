#!/usr/bin/env python3
"""Ping an MTProto proxy with TDLib, the official Telegram client library.

usage: tdlib_ping.py LIBTDJSON HOST PORT SECRET_HEX [--test-dc]

Exit status: 0 pingProxy succeeded, 1 it failed or timed out, 2 bad usage.
TDLib asks for DC 1 (10001 with --test-dc) and sends two requests in turn. The
DC must answer each with one packet of at least 20 bytes, the first 8 zero.
"""
import ctypes
import json
import os
import sys
import tempfile
import time

TIMEOUT = 60  # seconds


def ping(
    library: str, host: str, port: int, secret: str, test_dc: bool, directory: str
) -> tuple[bool, str]:
    td = ctypes.CDLL(library)
    td.td_execute.argtypes = [ctypes.c_char_p]
    td.td_send.argtypes = [ctypes.c_int, ctypes.c_char_p]
    td.td_receive.argtypes = [ctypes.c_double]
    td.td_receive.restype = ctypes.c_char_p
    td.td_execute(b'{"@type":"setLogVerbosityLevel","new_verbosity_level":0}')
    client = td.td_create_client_id()

    def send(method: str, **fields: object) -> None:
        td.td_send(client, json.dumps({"@type": method, "@extra": method, **fields}).encode())

    # Must come first: an "offline" TDLib dials nothing by itself, yet still pings.
    send("setNetworkType", type={"@type": "networkTypeNone"})
    send("setTdlibParameters", database_directory=directory, use_test_dc=test_dc,
         api_id=1, api_hash="unused", system_language_code="en",
         device_model="test", application_version="1")
    send("pingProxy", proxy={"@type": "proxy", "server": host, "port": port,
                             "type": {"@type": "proxyTypeMtproto", "secret": secret}})

    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        event = json.loads(td.td_receive(0.1) or "{}")
        if event.get("@type") == "error":
            return False, f"{event.get('@extra')}: {event['message']}"
        if event.get("@extra") == "pingProxy":
            return True, f"{event['seconds']:.6f} s"
    return False, "timed out"


def main() -> None:
    args = sys.argv[1:]
    if len(args) < 4 or args[4:] not in ([], ["--test-dc"]) or not args[2].isdigit():
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    with tempfile.TemporaryDirectory(prefix="tdlib-ping-") as directory:
        ok, detail = ping(os.path.abspath(args[0]), args[1], int(args[2]), args[3],
                          len(args) == 5, directory)
    print("ok" if ok else "FAIL", detail, flush=True)
    os._exit(0 if ok else 1)  # TDLib's threads are still running; do not wait for them


if __name__ == "__main__":
    main()
