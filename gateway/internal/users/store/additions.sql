-- Tables that a store of the first release lacks. Every Open runs this. It only adds,
-- and leaves user_version at 1, because that release writes to the same file during an upgrade.

-- The changes that came with an idempotency key.
CREATE TABLE IF NOT EXISTS receipts (
    serial  INTEGER PRIMARY KEY,
    key     BLOB NOT NULL UNIQUE, -- a hash, as is request
    request BLOB NOT NULL,
    outcome TEXT NOT NULL
);

-- Hashes of the networks that have used a secret.
CREATE TABLE IF NOT EXISTS networks (
    tag    INTEGER PRIMARY KEY,
    latest INTEGER NOT NULL,
    seen   BLOB NOT NULL
);

-- A copy of each finished day of usage, for reports. The first release runs these triggers too.
CREATE TABLE IF NOT EXISTS packed_days (
    day  INTEGER PRIMARY KEY,
    rows BLOB NOT NULL
);
CREATE TRIGGER IF NOT EXISTS usage_inserted AFTER INSERT ON usage BEGIN DELETE FROM packed_days WHERE day = new.day; END;
CREATE TRIGGER IF NOT EXISTS usage_updated AFTER UPDATE ON usage BEGIN
    -- Two statements, since IN would build a temporary table for every row.
    DELETE FROM packed_days WHERE day = old.day;
    DELETE FROM packed_days WHERE day = new.day;
END;
CREATE TRIGGER IF NOT EXISTS usage_deleted AFTER DELETE ON usage BEGIN DELETE FROM packed_days WHERE day = old.day; END;

-- The audit trail of changes to users.
CREATE TABLE IF NOT EXISTS audit (
    id      INTEGER PRIMARY KEY,
    time    INTEGER NOT NULL, -- Unix seconds
    via     TEXT NOT NULL,
    action  TEXT NOT NULL,
    name    TEXT NOT NULL, -- empty in the summary of a change to many users
    count   INTEGER NOT NULL,
    file    TEXT NOT NULL,
    changes TEXT NOT NULL -- JSON
);
CREATE INDEX IF NOT EXISTS audit_by_name ON audit (name);

-- Hashes of the names in a summary, so that a search for one user finds it.
CREATE TABLE IF NOT EXISTS audit_names (
    serial INTEGER PRIMARY KEY, -- that of the row before, plus this row's number of names
    entry  INTEGER NOT NULL,
    hashes BLOB NOT NULL
);
