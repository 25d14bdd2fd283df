"""Settings of the worker on port 8080."""

import os

PORT = int(os.environ.get("WORKER_PORT", "8080"))

# имя -> секрет
USERS = {
    "alice": "0123456789abcdef0123456789abcde0",  # оплачено
    "Юля": "fedcba9876543210fedcba9876543210",
    # "gone": "ffffffffffffffffffffffffffffffff",
}
USERS["bob"] = "00112233445566778899aabbccddeeff"

MODES = {"classic": False, "tls": True}
TLS_DOMAIN = "example.org"
MASK_HOST = TLS_DOMAIN
AD_TAG = None
STATS_PRINT_PERIOD = 24 * 60 * 60

USER_MAX_TCP_CONNS = {"alice": "8"}
USER_DATA_QUOTA = {"alice": 10 * 1024**3, "bob": 1.5e9}
USER_EXPIRATIONS = {"Юля": "1/2/2031"}
