-- added_at is when a partition was added to its topic, in Unix milliseconds. The topic's first partitions share one
-- value, which is usually 0, and so do partitions that were added together. So each partition_index at which added_at
-- changes is a partition count that the topic once had.
ALTER TABLE streams ADD COLUMN added_at BIGINT NOT NULL DEFAULT 0;
-- A node of the last release does not set the column, and can add partitions during a rolling upgrade.
-- postgres: ALTER TABLE streams ALTER COLUMN added_at SET DEFAULT (extract(epoch FROM now()) * 1000)::BIGINT;
