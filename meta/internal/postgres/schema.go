package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
)

// schemaLock is the advisory lock that is held while tables are created.
const schemaLock = 0x5069636f

// WithSchemaLock runs work under the lock, so that nodes which start together create each table once.
func WithSchemaLock(ctx context.Context, handle *sql.DB, work func() error) error {
	conn, err := handle.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // which ends the lock
	if _, err := conn.ExecContext(ctx, fmt.Sprintf(`SET statement_timeout = 0; SELECT pg_advisory_lock(%d)`, schemaLock)); err != nil {
		return err
	}
	return work()
}

// Supabase and other hosts of PostgREST grant every new table to the roles of a public web API. Pico's tables hold
// token hashes and the newest records, so Pico revokes those grants. Other grants, such as for monitoring, stay.
//
// selectRevocations returns the REVOKE statements for the tables in $1 that this user owns. It covers PUBLIC, the
// roles with the usual names, and any role that PostgREST's login, authenticator, can become.
const selectRevocations = `
	SELECT coalesce(string_agg(DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE;',
		class.oid::REGCLASS, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::REGROLE::TEXT END), ''), '')
	FROM pg_class AS class, aclexplode(relacl)
	WHERE class.oid IN (SELECT to_regclass(name) FROM unnest($1::TEXT[]) AS name)
		AND pg_has_role(relowner, 'USAGE') AND grantor = relowner AND grantee <> relowner
		AND (grantee = 0
			OR grantee IN (SELECT oid FROM pg_roles WHERE rolname IN ('anon', 'anonymous', 'authenticated', 'authenticator', 'service_role', 'web_anon'))
			OR grantee IN (SELECT roleid FROM pg_auth_members JOIN pg_roles ON pg_roles.oid = member WHERE rolname = 'authenticator'))`

var createdTable = regexp.MustCompile(`(?m)^\s*CREATE (?:TABLE|VIEW|SEQUENCE) (?:IF NOT EXISTS )?(\w+)`)

// TablesIn returns the names of the tables, views and sequences that a script creates.
func TablesIn(script string) (names []string) {
	for _, match := range createdTable.FindAllStringSubmatch(script, -1) {
		names = append(names, match[1])
	}
	return names
}

// A querier is a handle or a transaction.
type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// RevokeWebGrants revokes the web API roles' grants on the tables. The caller holds the schema lock.
func RevokeWebGrants(ctx context.Context, q querier, tables []string) error {
	var statements string
	err := q.QueryRowContext(ctx, selectRevocations, tables).Scan(&statements)
	if err == nil && statements != "" {
		_, err = q.ExecContext(ctx, statements)
	}
	if err != nil {
		return fmt.Errorf("close its tables to the roles of web APIs: %w", err)
	}
	return nil
}

// CloseToWebAPIs is [RevokeWebGrants] under the schema lock. It takes the lock only if there is a grant to revoke,
// because a frozen node could be holding it.
func CloseToWebAPIs(ctx context.Context, handle *sql.DB, tables []string) error {
	var statements string
	if handle.QueryRowContext(ctx, selectRevocations, tables).Scan(&statements) == nil && statements == "" {
		return nil
	}
	return WithSchemaLock(ctx, handle, func() error { return RevokeWebGrants(ctx, handle, tables) })
}
