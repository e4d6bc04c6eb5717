-- +goose Up

-- A topic has the number of its first stream. configs is a JSON object of the
-- Kafka configs that it overrides.
CREATE TABLE topics (
    number       BIGINT PRIMARY KEY,
    id           BYTEA  NOT NULL UNIQUE,
    name         TEXT   NOT NULL UNIQUE,
    path         TEXT   NOT NULL,
    origin       TEXT   NOT NULL,
    content_type TEXT   NOT NULL,
    configs      TEXT   NOT NULL
);
CREATE INDEX topics_by_origin ON topics (origin, number);

ALTER TABLE streams ADD COLUMN topic BIGINT REFERENCES topics (number) ON DELETE CASCADE;
ALTER TABLE streams ADD COLUMN partition_index INTEGER;
CREATE UNIQUE INDEX streams_by_topic ON streams (topic, partition_index);

-- Producer ids start at 2^48, clear of any that came from Kafka.
INSERT INTO counters (name, last) VALUES ('producer', 281474976710655);
