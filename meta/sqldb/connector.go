package sqldb

import (
	"database/sql"
	"database/sql/driver"
	"time"
)

// OpenConnector opens a database through a driver of the caller's, which is how the simulation takes the place of
// a database server. The driver takes SQLite's SQL and already has Pico's schema. It is used as Postgres is: by
// several nodes at once, over connections that can be lost. now is the node's clock.
func OpenConnector(connector driver.Connector, now func() time.Time) *DB {
	db := &DB{location: "simulation", sql: sql.OpenDB(connector)}
	db.sql.SetMaxIdleConns(0)
	db.openRemotePools(defaultConnections, session{now: now})
	db.start()
	return db
}
