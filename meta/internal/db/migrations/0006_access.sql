-- An ACL's kind of resource, pattern, operation and permission have Kafka's numbers. Its key is the
-- SHA-256 of all its fields, which together are too long for an index.
CREATE TABLE acls (
    key        BYTEA   PRIMARY KEY,
    kind       INTEGER NOT NULL,
    name       TEXT    NOT NULL,
    pattern    INTEGER NOT NULL,
    principal  TEXT    NOT NULL,
    host       TEXT    NOT NULL,
    operation  INTEGER NOT NULL,
    permission INTEGER NOT NULL
) /* clustered */;

-- mechanism is 1 for SCRAM-SHA-256 and 2 for SCRAM-SHA-512. A verifier is a JSON object of a
-- salt, a number of iterations, and RFC 5802's stored key and server key.
CREATE TABLE users (
    name      TEXT    NOT NULL,
    mechanism INTEGER NOT NULL,
    verifier  TEXT    NOT NULL,
    PRIMARY KEY (name, mechanism)
) /* clustered */;

-- issuer is another token, or '' for the bootstrap token. The times are in Unix milliseconds, and
-- expires is 0 for never. hash is the SHA-256 of the token's text, and the last two are verifiers.
CREATE TABLE tokens (
    id      TEXT   PRIMARY KEY,
    issuer  TEXT   NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    hash    BYTEA  NOT NULL,
    sha256  TEXT   NOT NULL,
    sha512  TEXT   NOT NULL
) /* clustered */;

-- entity and limits are JSON objects, and key is the SHA-256 of entity.
CREATE TABLE quotas (
    key    BYTEA PRIMARY KEY,
    entity TEXT  NOT NULL,
    limits TEXT  NOT NULL
) /* clustered */;

-- access rises with each change to these tables.
INSERT INTO counters (name, last) VALUES ('access', 0);
