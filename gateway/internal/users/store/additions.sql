-- Tables that a store of the first release lacks. Every Open runs this. It only adds,
-- and leaves user_version at 1, because that release writes to the same file during an upgrade.

-- The changes that came with an idempotency key.
CREATE TABLE IF NOT EXISTS receipts (
    serial  INTEGER PRIMARY KEY,
    key     BLOB NOT NULL UNIQUE, -- a hash, as is request
    request BLOB NOT NULL,
    outcome TEXT NOT NULL
);

-- What the processes of an upgrade tell each other.
CREATE TABLE IF NOT EXISTS messages (
    rev     INTEGER PRIMARY KEY,
    process INTEGER NOT NULL,
    sent    INTEGER NOT NULL,
    body    BLOB NOT NULL
);

-- Hashes of the networks that have used a secret.
CREATE TABLE IF NOT EXISTS networks (
    tag    INTEGER PRIMARY KEY,
    latest INTEGER NOT NULL,
    seen   BLOB NOT NULL
);
