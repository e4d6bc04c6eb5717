package wiring

import "strings"

// IsPostgres reports whether a URL names a Postgres database.
func IsPostgres(url string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), ":")
	return scheme == "postgres" || scheme == "postgresql"
}
