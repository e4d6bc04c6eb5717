package meta

import (
	"database/sql"

	"github.com/pico/pico/internal/standin"
)

// OpenStandIn is for Pico's own simulation.
func OpenStandIn(s standin.Database) *DB {
	db := &DB{location: "simulation", sql: sql.OpenDB(s.Connector)}
	db.sql.SetMaxIdleConns(0)
	db.openRemotePools(defaultConnections, session{now: s.Now})
	db.start()
	return db
}
