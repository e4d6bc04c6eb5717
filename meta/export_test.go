package meta

import (
	"context"
	"fmt"
)

// ExtentRows counts them, which no caller can.
func (db *DB) ExtentRows() (count int) {
	err := db.read(context.Background(), func(s *session) error { return s.row(`SELECT count(*) FROM extents`).Scan(&count) })
	if err != nil {
		panic(err)
	}
	return count
}

// Setting is one of a Postgres session's.
func (db *DB) Setting(name string) (value string, err error) {
	err = db.read(context.Background(), func(s *session) error { return s.row(`SELECT current_setting($1)`, name).Scan(&value) })
	return value, err
}

// AddressOf is where a Postgres URL leads first, and the name that TLS asks for there.
func AddressOf(url string) (address, serverName string) {
	place, err := parsePostgres(url)
	if err != nil {
		panic(err)
	}
	return fmt.Sprint(place.config.Host, ":", place.config.Port), place.config.TLSConfig.ServerName
}
