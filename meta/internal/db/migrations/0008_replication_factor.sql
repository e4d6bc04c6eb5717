-- The replication factor that a Kafka client chose for the topic, or 0 if none did.
ALTER TABLE topics ADD COLUMN replication_factor INTEGER NOT NULL DEFAULT 0;
