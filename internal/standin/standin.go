// Package standin is how the simulation takes the place of a database server.
package standin

import (
	"database/sql/driver"
	"time"
)

// Database takes SQLite's SQL, and is used as Postgres is: by several nodes at once, over
// connections that can be lost. It has Pico's schema already.
type Database struct {
	Connector driver.Connector
	// Now is the node's clock.
	Now func() time.Time
}
