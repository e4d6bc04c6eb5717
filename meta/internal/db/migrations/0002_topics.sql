-- A topic has the number of its first stream. configs is a JSON object of the
-- Kafka configs that it overrides. Its expiry is '' for never, 'idle' after expiry_ms
-- unused, or 'time' at expiry_ms; deadline is when that falls due, in Unix milliseconds.
CREATE TABLE topics (
    number       BIGINT PRIMARY KEY,
    id           BYTEA  NOT NULL UNIQUE,
    name         TEXT   NOT NULL UNIQUE,
    path         TEXT   NOT NULL,
    origin       TEXT   NOT NULL,
    content_type TEXT   NOT NULL,
    configs      TEXT   NOT NULL,
    expiry       TEXT   NOT NULL,
    expiry_ms    BIGINT NOT NULL,
    deadline     BIGINT NOT NULL
) /* clustered */;
CREATE INDEX topics_by_deadline ON topics (deadline) WHERE expiry <> '';
CREATE INDEX topics_by_origin ON topics (origin, number);

ALTER TABLE streams ADD COLUMN topic BIGINT REFERENCES topics (number) ON DELETE CASCADE;
ALTER TABLE streams ADD COLUMN partition_index INTEGER;
CREATE UNIQUE INDEX streams_by_topic ON streams (topic, partition_index);

-- Producer ids start at a random place above 2^48, clear of any that came from Kafka.
INSERT INTO counters (name, last) VALUES ('producer', 281474976710655);

-- The Kafka configs that the cluster, a node or a group overrides, as a JSON object.
CREATE TABLE configs (
    kind    TEXT  NOT NULL CHECK (kind IN ('cluster', 'node', 'group')),
    name    BYTEA NOT NULL,
    configs TEXT  NOT NULL,
    PRIMARY KEY (kind, name)
) /* clustered */;
