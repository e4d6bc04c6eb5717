-- origin is 1 for an ACL that an operator wrote, 2 for one from a token's scope, and 0 for one
-- from a version of Pico that did not record this.
ALTER TABLE acls ADD COLUMN origin INTEGER NOT NULL DEFAULT 0;

-- The flags of pico serve that every node must have alike: auth and tls-client-name.
CREATE TABLE access_settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) /* clustered */;

-- The TLS certificates, in DER, that each node may show to the others.
CREATE TABLE node_certificates (
    node        INTEGER NOT NULL,
    certificate BYTEA   NOT NULL
);
