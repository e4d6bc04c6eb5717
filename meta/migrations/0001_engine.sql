-- +goose Up

-- One row. format is the version of the stored formats that nodes may write.
CREATE TABLE cluster (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    id       TEXT    NOT NULL,
    format   INTEGER NOT NULL
);

-- The highest number given out, of each kind. None is ever given twice.
CREATE TABLE counters (
    name TEXT   PRIMARY KEY,
    last BIGINT NOT NULL
);
INSERT INTO counters (name, last) VALUES ('marker', 0), ('log', 0), ('object', 0), ('stream', 0);

-- The newest markers that this database has allowed in the store.
CREATE TABLE markers (
    number BIGINT PRIMARY KEY,
    token  TEXT   NOT NULL
);

-- A log for each start of a node. An empty location means: with the data.
CREATE TABLE logs (
    number     BIGINT  PRIMARY KEY,
    id         TEXT    NOT NULL UNIQUE,
    node       INTEGER NOT NULL,
    location   TEXT    NOT NULL,
    form       TEXT    NOT NULL,
    state      TEXT    NOT NULL CHECK (state IN ('live', 'fenced', 'recovered')),
    checkpoint BIGINT  NOT NULL
);

-- Apart from logs, so that an acknowledgement never waits for a checkpoint's lock.
CREATE TABLE log_confirmations (
    log       BIGINT  PRIMARY KEY REFERENCES logs (number) ON DELETE CASCADE,
    live      BOOLEAN NOT NULL,
    confirmed BIGINT  NOT NULL
);

-- A stream's shard is its number modulo 1024. A free shard has no owner.
CREATE TABLE shards (
    number INTEGER PRIMARY KEY,
    owner  BIGINT,
    epoch  INTEGER NOT NULL
);
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1023)
INSERT INTO shards (number, epoch) SELECT n, -1 FROM numbers;

-- Each stream as of its last checkpoint, which took in applied_entry of applied_log.
CREATE TABLE streams (
    number        BIGINT PRIMARY KEY,
    start_offset  BIGINT NOT NULL DEFAULT 0,
    end_offset    BIGINT NOT NULL DEFAULT 0,
    applied_log   BIGINT NOT NULL DEFAULT 0,
    applied_entry BIGINT NOT NULL DEFAULT 0,
    state         BYTEA
);

-- Data objects, and the log that reserved each before storing it.
CREATE TABLE objects (
    number       BIGINT PRIMARY KEY,
    key          TEXT   NOT NULL UNIQUE,
    state        TEXT   NOT NULL CHECK (state IN ('reserved', 'live', 'dead')),
    log          BIGINT NOT NULL,
    size         BIGINT NOT NULL DEFAULT 0,
    trailer_size BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX objects_reserved ON objects (log) WHERE state = 'reserved';
CREATE INDEX objects_dead ON objects (number) WHERE state = 'dead';

-- Which object has which offsets of a stream. Times are Unix milliseconds.
CREATE TABLE extents (
    stream        BIGINT NOT NULL REFERENCES streams (number) ON DELETE CASCADE,
    start_offset  BIGINT NOT NULL,
    end_offset    BIGINT NOT NULL,
    object        BIGINT NOT NULL REFERENCES objects (number),
    bytes         BIGINT NOT NULL,
    max_timestamp BIGINT NOT NULL,
    append_time   BIGINT NOT NULL,
    PRIMARY KEY (stream, end_offset)
);
CREATE INDEX extents_by_object ON extents (object);
