-- Each transactional id, with its open or its last transaction, whose number counts from 1.
-- previous_* is what a repeated request would show, and marking_* what the markers name.
-- One that is busy is open and times out when due, or is decided. For any other, due is
-- when it was last used. Times are Unix milliseconds.
CREATE TABLE transactions (
    id             BYTEA   PRIMARY KEY,
    producer_id    BIGINT  NOT NULL,
    epoch          INTEGER NOT NULL,
    previous_id    BIGINT  NOT NULL,
    previous_epoch INTEGER NOT NULL,
    marking_id     BIGINT  NOT NULL,
    marking_epoch  INTEGER NOT NULL,
    timeout_ms     BIGINT  NOT NULL,
    state          TEXT    NOT NULL,
    number         BIGINT  NOT NULL,
    has_offsets    BOOLEAN NOT NULL,
    began          BIGINT  NOT NULL,
    changed        BIGINT  NOT NULL,
    busy           BOOLEAN NOT NULL,
    due            BIGINT  NOT NULL
) /* clustered */;
CREATE INDEX transactions_due ON transactions (busy, due, id);

-- The streams of an open transaction. Once it is decided, those that await its marker.
CREATE TABLE transaction_streams (
    id     BYTEA  NOT NULL REFERENCES transactions (id),
    stream BIGINT NOT NULL,
    PRIMARY KEY (id, stream)
) /* clustered */;

-- Offsets that an open transaction is to commit. place orders those of one group and stream,
-- and one is overtaken once a later commit has taken effect.
CREATE TABLE pending_offsets (
    group_id         TEXT    NOT NULL REFERENCES consumer_groups (id) ON DELETE CASCADE,
    stream           BIGINT  NOT NULL REFERENCES streams (number) ON DELETE CASCADE,
    transaction_id   BYTEA   NOT NULL REFERENCES transactions (id),
    place            BIGINT  NOT NULL,
    overtaken        BOOLEAN NOT NULL,
    committed_offset BIGINT  NOT NULL,
    leader_epoch     INTEGER NOT NULL,
    metadata         BYTEA   NOT NULL,
    commit_time      BIGINT  NOT NULL,
    PRIMARY KEY (group_id, stream, transaction_id)
) /* clustered */;
CREATE INDEX pending_offsets_by_transaction ON pending_offsets (transaction_id);
CREATE INDEX pending_offsets_by_stream ON pending_offsets (stream);
