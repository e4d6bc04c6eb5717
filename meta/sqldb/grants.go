package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
)

// Supabase, and others that run PostgREST, grant every new table to the roles of a web API that anyone
// can call. Pico's tables have tokens' hashes and the newest records, so it takes those grants back.
// It leaves grants to other roles, such as an operator's for monitoring.
//
// selectRevocations gives the statements that do so, for those of the tables in $1 that this user owns. The roles
// are PUBLIC, those with the usual names, and any that PostgREST's login, authenticator, can become.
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

// tablesIn names those that a script creates.
func tablesIn(script string) []string {
	return mapped(createdTable.FindAllStringSubmatch(script, -1), func(match []string) string { return match[1] })
}

// A querier is a handle or a transaction.
type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// revokeWebGrants is for whoever has the schema's lock.
func revokeWebGrants(ctx context.Context, q querier, tables []string) error {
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

// closeToWebAPIs takes the schema's lock only if there is a grant to revoke, as a frozen node could have that lock.
func closeToWebAPIs(ctx context.Context, handle *sql.DB, tables []string) error {
	var statements string
	if handle.QueryRowContext(ctx, selectRevocations, tables).Scan(&statements) == nil && statements == "" {
		return nil
	}
	return withSchemaLock(ctx, handle, func() error { return revokeWebGrants(ctx, handle, tables) })
}
