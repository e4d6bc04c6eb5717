// Package authsql implements [auth.Store]: ACLs, users, tokens, quotas and the authentication settings.
package authsql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

type access struct{ db db.ReadWriter }

// New returns the tables of ACLs, users, tokens and quotas.
func New(d db.ReadWriter) auth.Store { return access{d} }

const selectAccessVersion = `SELECT last FROM counters WHERE name = 'access'`

// The names of the rows of access_settings.
const authSetting, clientNameSetting = "auth", "tls-client-name"

const selectSettings = `
	SELECT coalesce((SELECT value FROM access_settings WHERE name = $1), ''), coalesce((SELECT value FROM access_settings WHERE name = $2), '')`

func (a access) Version(ctx context.Context) (version int64, err error) {
	err = a.db.Read(ctx, func(s *db.Session) { s.Row(selectAccessVersion).Scan(&version) })
	return version, err
}

func (a access) Load(ctx context.Context) (t auth.Tables, version int64, err error) {
	err = a.db.Snapshot(ctx, func(s *db.Session) {
		s.Row(selectAccessVersion).Scan(&version)
		t.ACLs = db.Collect(s, scanACL, `SELECT kind, name, pattern, principal, host, operation, permission, origin FROM acls`)
		t.Users = db.Collect(s, scanUser, `SELECT name, mechanism, verifier FROM users ORDER BY name, mechanism`)
		t.Tokens = db.Collect(s, scanToken, `SELECT id, issuer, created, expires, hash, sha256, sha512 FROM tokens`)
		t.Quotas = db.Collect(s, scanQuota, `SELECT entity, limits FROM quotas`)
		s.Row(selectSettings, authSetting, clientNameSetting).Scan(&t.Settings.Auth, &t.Settings.ClientName)
	})
	return t, version, err
}

// SettingsBeforeMigration reads the settings from any released schema. It returns empty settings for a database that
// is new or unreadable, and leaves the migration to report the problem.
func SettingsBeforeMigration(ctx context.Context, handle *sql.DB) (settings auth.Settings) {
	const firstWithSettings = 7
	var schema int
	var inUse bool
	err := handle.QueryRowContext(ctx, `SELECT max(version_id), EXISTS (SELECT 1 FROM acls) OR EXISTS (SELECT 1 FROM tokens) FROM migrations`).
		Scan(&schema, &inUse)
	if err == nil && schema >= firstWithSettings {
		err = handle.QueryRowContext(ctx, selectSettings, authSetting, clientNameSetting).Scan(&settings.Auth, &settings.ClientName)
	}
	if err == nil && inUse && settings.Auth == "" {
		settings.Auth = auth.Required
	}
	return settings
}

func scanACL(row db.Row, a *auth.ACL) error {
	return row.Scan(&a.Kind, &a.Name, &a.Pattern, &a.Principal, &a.Host, &a.Operation, &a.Permission, &a.Origin)
}

func scanUser(row db.Row, u *auth.User) error {
	var verifier []byte
	if err := row.Scan(&u.Name, &u.Mechanism, &verifier); err != nil {
		return err
	}
	return json.Unmarshal(verifier, &u.Verifier)
}

func scanToken(row db.Row, t *auth.Token) error {
	var created, expires int64
	var first, second []byte
	if err := row.Scan(&t.ID, &t.Issuer, &created, &expires, &t.Hash, &first, &second); err != nil {
		return err
	}
	t.Created = time.UnixMilli(created)
	if expires != 0 {
		t.Expires = time.UnixMilli(expires)
	}
	return cmp.Or(json.Unmarshal(first, &t.SHA256), json.Unmarshal(second, &t.SHA512))
}

func scanQuota(row db.Row, q *auth.Quota) error {
	var entity, limits []byte
	if err := row.Scan(&entity, &limits); err != nil {
		return err
	}
	return cmp.Or(json.Unmarshal(entity, &q.Entity), json.Unmarshal(limits, &q.Values))
}

func (a access) Apply(ctx context.Context, version int64, drop, add auth.Tables) error {
	return a.db.Write(ctx, func(s *db.Session) {
		if next := tables.NextNumbers(s, "access", 1); next != version+1 {
			s.Fail(auth.ErrStaleVersion)
		}
		applyChanges(s, drop, add)
		tables.PublishChange(s, broker.Change{})
	})
}

func applyChanges(s *db.Session, drop, add auth.Tables) {
	for _, a := range drop.ACLs {
		s.Exec(`DELETE FROM acls WHERE key = $1`, aclKey(a))
	}
	for _, u := range drop.Users {
		s.Exec(`DELETE FROM users WHERE name = $1 AND mechanism = $2`, u.Name, int(u.Mechanism))
	}
	for _, t := range drop.Tokens {
		s.Exec(`DELETE FROM tokens WHERE id = $1`, t.ID)
	}
	for _, q := range drop.Quotas {
		s.Exec(`DELETE FROM quotas WHERE key = $1`, keyOf(jsonText(q.Entity)))
	}
	for _, a := range add.ACLs {
		s.Exec(`
			INSERT INTO acls (key, kind, name, pattern, principal, host, operation, permission, origin) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
			aclKey(a), int(a.Kind), a.Name, int(a.Pattern), a.Principal, a.Host, int(a.Operation), int(a.Permission), int(a.Origin))
	}
	for _, u := range add.Users {
		s.Exec(`INSERT INTO users (name, mechanism, verifier) VALUES ($1, $2, $3)`, u.Name, int(u.Mechanism), jsonText(u.Verifier))
	}
	for _, t := range add.Tokens {
		s.Exec(`INSERT INTO tokens (id, issuer, created, expires, hash, sha256, sha512) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			t.ID, t.Issuer, t.Created.UnixMilli(), max(t.Expires.UnixMilli(), 0), t.Hash, jsonText(t.SHA256), jsonText(t.SHA512))
	}
	for _, q := range add.Quotas {
		s.Exec(`INSERT INTO quotas (key, entity, limits) VALUES ($1, $2, $3)`, keyOf(jsonText(q.Entity)), jsonText(q.Entity), jsonText(q.Values))
	}
	set := func(name, value string) {
		if value != "" {
			s.Exec(`INSERT INTO access_settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2`, name, value)
		}
	}
	set(authSetting, add.Settings.Auth)
	set(clientNameSetting, add.Settings.ClientName)
}

// aclKey separates the fields with a byte that no field can contain.
func aclKey(a auth.ACL) []byte {
	return keyOf(fmt.Sprintf("%d\x00%s\x00%d\x00%s\x00%s\x00%d\x00%d", a.Kind, a.Name, a.Pattern, a.Principal, a.Host, a.Operation, a.Permission))
}

func keyOf(text string) []byte {
	key := sha256.Sum256([]byte(text))
	return key[:]
}

func jsonText[T auth.Verifier | auth.Entity | map[string]float64](value T) string {
	text, _ := json.Marshal(value) // a quota's values are finite
	return string(text)
}
