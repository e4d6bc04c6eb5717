-- The stored formats that a node may know at most, and still open a log. Raising the cluster's format deletes the
-- older ones. The foreign key then refuses the log of an older Pico, which checks the format only when it starts.
CREATE TABLE allowed_formats (format INTEGER PRIMARY KEY);
INSERT INTO allowed_formats (format) VALUES (1), (2);
-- format is the newest stored format that the log's node knows.
ALTER TABLE logs ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
-- postgres: ALTER TABLE logs ADD CONSTRAINT this_cluster_needs_a_newer_pico FOREIGN KEY (format) REFERENCES allowed_formats;

-- The rows that a live log's inserts lock, and that a fence deletes. Inserts that run at the same time lock different
-- rows. If they shared one, each would create a multixact, and together they could starve the fence.
CREATE TABLE log_locks (
    log  BIGINT  NOT NULL REFERENCES logs (number) ON DELETE CASCADE,
    slot INTEGER NOT NULL,
    PRIMARY KEY (log, slot)
);

-- The entries of the logs whose form is 'rows'. The counter entry_table, modulo 4, names the table that takes new entries.
-- A table is truncated once all its entries are checkpointed, so it needs no vacuum, which would block the truncate.
-- Frames are not compressed, since most records already are.
CREATE TABLE log_entries_0 (log BIGINT NOT NULL, entry BIGINT NOT NULL, frame BYTEA NOT NULL, PRIMARY KEY (log, entry)) /* truncated */;
CREATE TABLE log_entries_1 (log BIGINT NOT NULL, entry BIGINT NOT NULL, frame BYTEA NOT NULL, PRIMARY KEY (log, entry)) /* truncated */;
CREATE TABLE log_entries_2 (log BIGINT NOT NULL, entry BIGINT NOT NULL, frame BYTEA NOT NULL, PRIMARY KEY (log, entry)) /* truncated */;
CREATE TABLE log_entries_3 (log BIGINT NOT NULL, entry BIGINT NOT NULL, frame BYTEA NOT NULL, PRIMARY KEY (log, entry)) /* truncated */;
-- postgres: ALTER TABLE log_entries_0 ALTER frame SET STORAGE EXTERNAL;
-- postgres: ALTER TABLE log_entries_1 ALTER frame SET STORAGE EXTERNAL;
-- postgres: ALTER TABLE log_entries_2 ALTER frame SET STORAGE EXTERNAL;
-- postgres: ALTER TABLE log_entries_3 ALTER frame SET STORAGE EXTERNAL;
INSERT INTO counters (name, last) VALUES ('entry_table', 0);

-- The bytes a second that a node has lately put in those tables. The nodes share a budget by it.
ALTER TABLE nodes ADD COLUMN inline_rate BIGINT NOT NULL DEFAULT 0;
