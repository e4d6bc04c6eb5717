-- Commits of offsets that are durable, and that group_offsets does not show yet. Only SQLite has any.
CREATE TABLE deferred_writes (
    number BIGINT /* rowid */ PRIMARY KEY,
    notes  BYTEA NOT NULL
);
INSERT INTO journal_tables (number, name, kind) VALUES (43, 'deferred_writes', 'derived');
