-- Version 1. Every write gives its row the next value of meta.rev, so "rev > N"
-- is all that a reader who has seen N has missed.
PRAGMA application_id = 1835886452; -- "mmgt"
PRAGMA user_version = 1;

CREATE TABLE meta (
    rev    INTEGER NOT NULL,
    origin TEXT NOT NULL -- names this store among those of a fleet
);
INSERT INTO meta VALUES (0, lower(hex(randomblob(8))));

CREATE TABLE notes (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE users (
    name      TEXT NOT NULL,
    layer     INTEGER NOT NULL, -- 0 from a file, 1 this host's own, 2 the fleet's
    rev       INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    deleted   INTEGER NOT NULL,
    restored  INTEGER NOT NULL,
    secret    BLOB NOT NULL,
    disabled  INTEGER NOT NULL,
    period    INTEGER NOT NULL, -- 0 never, 1 daily, 2 monthly
    expires   INTEGER NOT NULL, -- Unix seconds, or 0
    max_conns INTEGER,
    max_addrs INTEGER,
    quota     INTEGER,
    rate_up   INTEGER NOT NULL,
    rate_down INTEGER NOT NULL,
    ad_tag    TEXT NOT NULL,
    source    TEXT NOT NULL,
    extra     TEXT NOT NULL,
    PRIMARY KEY (name, layer)
) WITHOUT ROWID;
CREATE INDEX users_by_rev ON users (rev);

CREATE TABLE totals (
    name     TEXT NOT NULL,
    slot     TEXT NOT NULL,
    rev      INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    mine     INTEGER NOT NULL,
    tag      INTEGER NOT NULL,
    up       INTEGER NOT NULL,
    down     INTEGER NOT NULL,
    connects INTEGER NOT NULL,
    since    INTEGER NOT NULL, -- Unix microseconds
    used     INTEGER NOT NULL,
    PRIMARY KEY (name, slot)
) WITHOUT ROWID;
CREATE INDEX totals_by_rev ON totals (rev);

CREATE TABLE usage (
    day      INTEGER NOT NULL, -- days since 1970-01-01 UTC
    name     TEXT NOT NULL,
    worker   TEXT NOT NULL,
    slot     TEXT NOT NULL,
    rev      INTEGER NOT NULL,
    up       INTEGER NOT NULL,
    down     INTEGER NOT NULL,
    connects INTEGER NOT NULL,
    PRIMARY KEY (day, name, worker, slot)
) WITHOUT ROWID;
CREATE INDEX usage_by_rev ON usage (rev);

-- The gateways that have this store open. There are several during an upgrade.
CREATE TABLE processes (
    id      INTEGER PRIMARY KEY,
    serving INTEGER NOT NULL,
    sees    INTEGER NOT NULL
);

-- Only the first release uses this table, and the column sees above.
CREATE TABLE presence (
    process INTEGER NOT NULL,
    name    TEXT NOT NULL,
    rev     INTEGER NOT NULL,
    conns   INTEGER NOT NULL,
    addrs   BLOB,
    held    INTEGER NOT NULL,
    PRIMARY KEY (process, name)
) WITHOUT ROWID;
CREATE INDEX presence_by_rev ON presence (rev);
