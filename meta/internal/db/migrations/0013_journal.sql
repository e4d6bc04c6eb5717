-- The commits of the last minutes, so that a restore can finish a transaction of which some markers are lost.
-- decision is a JSON object, or is empty once it is no longer needed, and kept_since is the number of a delta.
CREATE TABLE commits (
    producer_id BIGINT NOT NULL,
    number      BIGINT NOT NULL,
    decision    BYTEA  NOT NULL,
    kept_since  BIGINT NOT NULL,
    PRIMARY KEY (producer_id, number)
) /* clustered */;

-- How each table reaches the store. A 'journaled' table has triggers, which Pico creates. A 'sealed' table is stored when
-- the last node stops. A 'derived' table is not stored. A restore fills the tables in order of number.
CREATE TABLE journal_tables (
    number INTEGER PRIMARY KEY,
    name   TEXT    NOT NULL UNIQUE,
    kind   TEXT    NOT NULL CHECK (kind IN ('journaled', 'sealed', 'derived'))
);
INSERT INTO journal_tables (number, name, kind) VALUES
    (1, 'cluster', 'journaled'), (2, 'counters', 'journaled'), (3, 'allowed_formats', 'journaled'),
    (4, 'logs', 'journaled'), (5, 'shards', 'journaled'), (6, 'topics', 'journaled'), (7, 'streams', 'journaled'),
    (8, 'untidy_streams', 'journaled'), (9, 'objects', 'journaled'), (10, 'extents', 'journaled'), (11, 'aborted', 'journaled'),
    (12, 'configs', 'journaled'), (13, 'consumer_groups', 'journaled'), (14, 'group_offsets', 'journaled'),
    (15, 'commits', 'journaled'), (16, 'acls', 'journaled'), (17, 'users', 'journaled'), (18, 'tokens', 'journaled'),
    (19, 'quotas', 'journaled'), (20, 'access_settings', 'journaled'),
    -- After a crash, members rejoin their groups, and transactional producers start again.
    (21, 'group_members', 'sealed'), (22, 'group_member_protocols', 'sealed'), (23, 'consumers', 'sealed'),
    (24, 'consumer_protocols', 'sealed'), (25, 'consumer_partitions', 'sealed'), (26, 'transactions', 'sealed'),
    (27, 'transaction_streams', 'sealed'), (28, 'pending_offsets', 'sealed'), (29, 'changes', 'sealed'), (30, 'placement', 'sealed'),
    -- Running nodes write these again.
    (31, 'markers', 'derived'), (32, 'nodes', 'derived'), (33, 'node_certificates', 'derived'),
    -- The store has a copy of each log's entries.
    (34, 'log_confirmations', 'derived'), (35, 'log_locks', 'derived'), (36, 'log_entries_0', 'derived'),
    (37, 'log_entries_1', 'derived'), (38, 'log_entries_2', 'derived'), (39, 'log_entries_3', 'derived'),
    (40, 'journal_outbox', 'derived'), (41, 'journal_deltas', 'derived');

-- One row. last and token are those of the last delta, and stored is the last that has been deleted from journal_deltas.
-- bytes is the size of all deltas. The snapshot's columns say when the next one is due. triggers_for is the version of the
-- schema for which the triggers were created.
CREATE TABLE journal (
    only_row             INTEGER PRIMARY KEY CHECK (only_row = 1),
    incarnation          BIGINT  NOT NULL DEFAULT 0,
    last                 BIGINT  NOT NULL DEFAULT 0,
    token                BIGINT  NOT NULL DEFAULT 0,
    stored               BIGINT  NOT NULL DEFAULT 0,
    bytes                BIGINT  NOT NULL DEFAULT 0,
    snapshot_began       BIGINT  NOT NULL DEFAULT 0,
    snapshot_bytes       BIGINT  NOT NULL DEFAULT 0,
    snapshot_delta       BIGINT  NOT NULL DEFAULT 0,
    snapshot_delta_bytes BIGINT  NOT NULL DEFAULT 0,
    triggers_for         BIGINT  NOT NULL DEFAULT 0
);
INSERT INTO journal (only_row) VALUES (1);

-- The primary keys of the rows that have changed since the last delta. Each column of a key is in the first free column of its type.
CREATE TABLE journal_outbox (
    id           BIGINT /* rowid */ PRIMARY KEY,
    table_number INTEGER NOT NULL,
    text_key     TEXT    DEFAULT NULL,
    bytes_key    BYTEA,
    first_key    BIGINT,
    second_key   BIGINT
);
-- postgres: ALTER TABLE journal_outbox ALTER id ADD GENERATED ALWAYS AS IDENTITY;

-- The deltas that the store may not have yet. cut_time is in Unix milliseconds.
CREATE TABLE journal_deltas (
    number         BIGINT /* rowid */ PRIMARY KEY,
    token          BIGINT  NOT NULL,
    previous_token BIGINT  NOT NULL,
    cut_time       BIGINT  NOT NULL,
    complete       BOOLEAN NOT NULL,
    page           BYTEA   NOT NULL
);
-- postgres: ALTER TABLE journal_deltas ALTER page SET STORAGE EXTERNAL;
