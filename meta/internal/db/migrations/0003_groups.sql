-- Each group as of its last generation. Times are Unix milliseconds. Here and
-- below, names that a client chose are BYTEA, as they need not be text.
-- The type is 'classic' or 'consumer'. In a consumer group, generation is the group's
-- epoch and protocol its assignor; only it has an assignment epoch and a hash.
CREATE TABLE consumer_groups (
    id               TEXT    PRIMARY KEY,
    type             TEXT    NOT NULL,
    state            TEXT    NOT NULL,
    generation       INTEGER NOT NULL,
    protocol_type    BYTEA   NOT NULL,
    protocol         BYTEA   NOT NULL,
    leader           TEXT    NOT NULL,
    assignment_epoch INTEGER NOT NULL DEFAULT 0,
    topics_hash      BIGINT  NOT NULL DEFAULT 0,
    state_time       BIGINT  NOT NULL
);
CREATE INDEX consumer_groups_by_time ON consumer_groups (state_time, id);

-- The members of classic groups. The oldest has ordinal 0. Only a static member has an instance id.
CREATE TABLE group_members (
    group_id             TEXT    NOT NULL REFERENCES consumer_groups (id) ON DELETE CASCADE,
    ordinal              INTEGER NOT NULL,
    id                   TEXT    NOT NULL,
    instance_id          BYTEA   NOT NULL,
    client_id            BYTEA   NOT NULL,
    client_host          BYTEA   NOT NULL,
    session_timeout_ms   BIGINT  NOT NULL,
    rebalance_timeout_ms BIGINT  NOT NULL,
    assignment           BYTEA,
    PRIMARY KEY (group_id, ordinal)
);

-- The protocols that each member offers. Its favourite has preference 0.
CREATE TABLE group_member_protocols (
    group_id   TEXT    NOT NULL,
    ordinal    INTEGER NOT NULL,
    preference INTEGER NOT NULL,
    name       BYTEA   NOT NULL,
    metadata   BYTEA,
    PRIMARY KEY (group_id, ordinal, preference),
    FOREIGN KEY (group_id, ordinal) REFERENCES group_members (group_id, ordinal) ON DELETE CASCADE
);

-- The members of consumer groups. topics is a JSON array of the names that one subscribes to.
CREATE TABLE consumers (
    group_id             TEXT    NOT NULL REFERENCES consumer_groups (id) ON DELETE CASCADE,
    id                   TEXT    NOT NULL,
    instance_id          BYTEA   NOT NULL,
    rack_id              BYTEA   NOT NULL,
    client_id            BYTEA   NOT NULL,
    client_host          BYTEA   NOT NULL,
    session_timeout_ms   BIGINT  NOT NULL,
    rebalance_timeout_ms BIGINT  NOT NULL,
    topics               TEXT    NOT NULL,
    pattern              BYTEA   NOT NULL,
    assignor             TEXT    NOT NULL,
    epoch                INTEGER NOT NULL,
    previous_epoch       INTEGER NOT NULL,
    progress             TEXT    NOT NULL,
    PRIMARY KEY (group_id, id)
);

-- The protocols that a member of a consumer group offers, if it is a classic client.
CREATE TABLE consumer_protocols (
    group_id   TEXT    NOT NULL,
    member_id  TEXT    NOT NULL,
    preference INTEGER NOT NULL,
    name       BYTEA   NOT NULL,
    metadata   BYTEA,
    PRIMARY KEY (group_id, member_id, preference),
    FOREIGN KEY (group_id, member_id) REFERENCES consumers (group_id, id) ON DELETE CASCADE
);

-- The partitions of a topic, as a JSON array, that a member got in one epoch. They outlive
-- the topic until the member has given them up.
CREATE TABLE consumer_partitions (
    group_id    TEXT    NOT NULL,
    member_id   TEXT    NOT NULL,
    role        TEXT    NOT NULL CHECK (role IN ('target', 'assigned', 'revoking')),
    topic_id    BYTEA   NOT NULL,
    since_epoch INTEGER NOT NULL,
    topic       TEXT    NOT NULL,
    partitions  TEXT    NOT NULL,
    PRIMARY KEY (group_id, member_id, role, topic_id, since_epoch),
    FOREIGN KEY (group_id, member_id) REFERENCES consumers (group_id, id) ON DELETE CASCADE
);

-- An offset goes with its stream, so a topic that is made again starts with none.
CREATE TABLE group_offsets (
    group_id         TEXT    NOT NULL REFERENCES consumer_groups (id) ON DELETE CASCADE,
    stream           BIGINT  NOT NULL REFERENCES streams (number) ON DELETE CASCADE,
    committed_offset BIGINT  NOT NULL,
    leader_epoch     INTEGER NOT NULL,
    metadata         BYTEA   NOT NULL,
    commit_time      BIGINT  NOT NULL,
    PRIMARY KEY (group_id, stream)
);
CREATE INDEX group_offsets_by_stream ON group_offsets (stream);
