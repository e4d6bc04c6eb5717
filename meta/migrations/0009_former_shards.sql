-- The shard of the first partition of each topic that a cluster has lately deleted, by a hash of its
-- name. The hash also picks one of 65,536 slots, and a later deletion takes the slot over.
CREATE TABLE former_shards (
    slot      INTEGER PRIMARY KEY,
    name_hash BIGINT  NOT NULL,
    shard     INTEGER NOT NULL
);
