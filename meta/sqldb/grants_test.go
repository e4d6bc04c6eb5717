package sqldb_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestTablesAreClosedToWebAPIs(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), pgtest.StartServer(t, nil).URL
	// As on Supabase, Pico's user is no superuser, and its new tables are granted to the API's roles.
	pgtest.Exec(t, url, `
		CREATE ROLE owner LOGIN; CREATE ROLE monitor; CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role;
		CREATE ROLE "Shop visitor"; CREATE ROLE authenticator NOINHERIT IN ROLE "Shop visitor";
		GRANT ALL ON SCHEMA public TO owner;
		ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON TABLES TO anon, authenticated, service_role, "Shop visitor", monitor;
		ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT ALL ON SEQUENCES TO anon;
		SET ROLE owner; CREATE TABLE products ()`)
	conn := checktest.Must(pgx.Connect(ctx, url))
	defer conn.Close(ctx)
	startAndCheck := func() {
		t.Helper()
		db := openURL(t, url+"&user=owner")
		_ = checktest.Must(sqldb.OpenStore(ctx, url+"&user=owner")).Close()
		var open string
		var monitored bool
		err := conn.QueryRow(ctx, `
			SELECT string_agg(DISTINCT relname, ' '), has_table_privilege('monitor', 'tokens', 'SELECT')
			FROM pg_class, unnest(ARRAY['anon', 'authenticated', 'service_role', 'Shop visitor']) AS role
			WHERE relnamespace = 'public'::REGNAMESPACE AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')`).Scan(&open, &monitored)
		if err != nil || open != "products" || !monitored {
			t.Errorf("open to the API: %s; open to the monitor: %v; %v", open, monitored, err)
		}
		checktest.Must(db.Catalog().CreateStream(ctx))
	}
	startAndCheck()
	checktest.Must(conn.Exec(ctx, `GRANT SELECT ON ALL TABLES IN SCHEMA public TO anon, PUBLIC`))
	startAndCheck()
}
