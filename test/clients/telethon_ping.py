#!/usr/bin/python3
"""Send one req_pq_multi through an MTProto proxy with Telethon's transports.

usage: telethon_ping.py HOST PORT SECRET_HEX abridged|intermediate|padded [DC]

Exit status: 0 answered, 1 failed or timed out, 2 bad usage. DC defaults to 2.
The DC must answer with one packet of at least 20 bytes, the first 8 zero.
Telethon has no FakeTLS, and takes a dd secret only with "padded".
"""
import asyncio
import collections
import logging
import os
import struct
import sys
import time

from telethon.network import connection  # type: ignore[import]

TIMEOUT = 60  # seconds; Telethon itself idles for 2 after sending its header
FRAMINGS = {
    "abridged": connection.ConnectionTcpMTProxyAbridged,
    "intermediate": connection.ConnectionTcpMTProxyIntermediate,
    "padded": connection.ConnectionTcpMTProxyRandomizedIntermediate,
}


async def ping(host: str, port: int, secret: str, framing: str, dc: int) -> int:
    link = FRAMINGS[framing](host, port, dc, proxy=(host, port, secret),
                             loggers=collections.defaultdict(logging.getLogger))
    try:
        await link.connect()
        await link.send(struct.pack("<qqII", 0, int(time.time()) << 32, 20, 0xBE7E8EF1)
                        + os.urandom(16))
        answer = await link.recv()
    finally:
        await link.disconnect()
    if len(answer) < 20 or any(answer[:8]):
        raise ValueError(f"unexpected answer {answer[:32].hex()}")
    return len(answer)


def main() -> int:
    args = sys.argv[1:]
    if len(args) not in (4, 5) or args[3] not in FRAMINGS or not args[1].isdigit():
        print(__doc__, file=sys.stderr)
        return 2
    logging.disable()
    try:
        dc = int(args[4]) if len(args) == 5 else 2
        size = asyncio.run(asyncio.wait_for(ping(args[0], int(args[1]), args[2], args[3], dc), TIMEOUT))
    except (OSError, ValueError, asyncio.TimeoutError) as error:
        print("FAIL", repr(error))
        return 1
    print("ok", size, "bytes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
