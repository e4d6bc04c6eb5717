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
-- Here and below, times are Unix milliseconds.
CREATE TABLE streams (
    number         BIGINT /* rowid */ PRIMARY KEY,
    start_offset   BIGINT  NOT NULL DEFAULT 0,
    end_offset     BIGINT  NOT NULL DEFAULT 0,
    applied_log    BIGINT  NOT NULL DEFAULT 0,
    applied_entry  BIGINT  NOT NULL DEFAULT 0,
    state          BYTEA,
    -- The policy is JSON, or '' to keep everything. The next two follow from it:
    -- patience is how long new records can leave upkeep with nothing to do.
    policy         TEXT    NOT NULL DEFAULT '',
    patience       BIGINT,
    compacted      BOOLEAN NOT NULL DEFAULT FALSE,
    -- When upkeep must look at the stream, and how far its compaction has come.
    due            BIGINT,
    clean_offset   BIGINT  NOT NULL DEFAULT 0,
    dirty_since    BIGINT  NOT NULL DEFAULT 0,
    tombstones_due BIGINT  NOT NULL DEFAULT 0,
    -- Extents added since the last were folded.
    loose          BIGINT  NOT NULL DEFAULT 0
) /* roomy */;
CREATE INDEX streams_due ON streams (compacted, due, number) WHERE due IS NOT NULL;

-- Streams, deleted ones too, that may have extents to drop or to fold.
CREATE TABLE untidy_streams (number BIGINT PRIMARY KEY) /* clustered */;

-- Data objects, and the log that reserved each before storing it. extents and
-- live_bytes count what is still used, and spoiled_at is since when some is not.
CREATE TABLE objects (
    number       BIGINT  PRIMARY KEY,
    key          TEXT    NOT NULL UNIQUE,
    state        TEXT    NOT NULL CHECK (state IN ('reserved', 'live', 'dead')),
    log          BIGINT  NOT NULL,
    size         BIGINT  NOT NULL DEFAULT 0,
    trailer_size BIGINT  NOT NULL DEFAULT 0,
    generation   BIGINT  NOT NULL DEFAULT 0,
    settled      BOOLEAN NOT NULL DEFAULT FALSE,
    first_stream BIGINT  NOT NULL DEFAULT 0,
    last_stream  BIGINT  NOT NULL DEFAULT 0,
    extents      BIGINT  NOT NULL DEFAULT 0,
    live_bytes   BIGINT  NOT NULL DEFAULT 0,
    spoiled_at   BIGINT,
    held_until   BIGINT  NOT NULL DEFAULT 0
) /* clustered */;
CREATE INDEX objects_reserved ON objects (log) WHERE state = 'reserved';
CREATE INDEX objects_dead ON objects (number) WHERE state = 'dead';
CREATE INDEX objects_unsettled ON objects (generation) WHERE state = 'live' AND NOT settled;
CREATE INDEX objects_spoiled ON objects (number) WHERE state = 'live' AND spoiled_at IS NOT NULL;

-- Which object has which offsets of a stream. A row with no object stands for many
-- extents, which are in folded. Rows outlast their stream until it has been tidied.
CREATE TABLE extents (
    stream        BIGINT NOT NULL,
    end_offset    BIGINT NOT NULL,
    start_offset  BIGINT NOT NULL,
    object        BIGINT,
    bytes         BIGINT NOT NULL,
    max_timestamp BIGINT NOT NULL,
    append_time   BIGINT NOT NULL,
    folded        BYTEA,
    PRIMARY KEY (stream, end_offset)
) /* clustered */;

-- Aborted transactions: a producer's records from first_offset up to marker_offset. None that
-- was open after that had begun before stable_offset. A row goes once its records have.
CREATE TABLE aborted (
    stream        BIGINT NOT NULL,
    marker_offset BIGINT NOT NULL,
    first_offset  BIGINT NOT NULL,
    stable_offset BIGINT NOT NULL,
    producer_id   BIGINT NOT NULL,
    PRIMARY KEY (stream, marker_offset)
) /* clustered */;
