-- The producers and writers of a stream that have gone silent, if they are many. They are apart from the stream's row, which
-- each checkpoint rewrites.
CREATE TABLE stream_archives (
    stream  BIGINT /* rowid */ PRIMARY KEY REFERENCES streams (number) ON DELETE CASCADE,
    archive BYTEA NOT NULL
);
INSERT INTO journal_tables (number, name, kind) VALUES (42, 'stream_archives', 'journaled');
