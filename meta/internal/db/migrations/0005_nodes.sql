-- The nodes of a cluster on Postgres. Each start has a new incarnation. sole is why a node
-- cannot share the cluster, or ''. slots is as an operator has set them, flag_slots as the node
-- was started, and placed_slots as the placement has them. seen is the last change that the node
-- has taken in, and beat_time is by the database's clock.
CREATE TABLE nodes (
    id             INTEGER PRIMARY KEY,
    incarnation    TEXT    NOT NULL,
    kafka          TEXT    NOT NULL,
    internal_kafka TEXT    NOT NULL,
    http           TEXT    NOT NULL,
    durable        TEXT    NOT NULL,
    sole           TEXT    NOT NULL,
    state          TEXT    NOT NULL CHECK (state IN ('up', 'leaving', 'left')),
    slots          INTEGER NOT NULL,
    flag_slots     INTEGER NOT NULL,
    placed_slots   INTEGER NOT NULL DEFAULT 0,
    log            BIGINT  NOT NULL,
    seen           BIGINT  NOT NULL,
    beats          BIGINT  NOT NULL DEFAULT 0,
    -- What it has done, as JSON, for the dashboard.
    activity       TEXT    NOT NULL DEFAULT '',
    beat_time      BIGINT  NOT NULL
);

-- The node that is meant to own each shard, or -1.
CREATE TABLE placement (
    shard INTEGER PRIMARY KEY,
    node  INTEGER NOT NULL
);
INSERT INTO placement (shard, node) SELECT number, -1 FROM shards;

-- The latest changes to what nodes cache. One with no topic is to configs of another kind.
-- streams is a JSON array of those that were deleted.
CREATE TABLE changes (
    number   BIGINT PRIMARY KEY,
    topic_id BYTEA  NOT NULL,
    topic    TEXT   NOT NULL,
    streams  TEXT   NOT NULL
);

-- layout rises whenever logs, the owners of shards or the placement change.
INSERT INTO counters (name, last) VALUES ('layout', 0), ('change', 0);
