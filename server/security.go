package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/meta/sqldb"
)

// Security says which clients are let in.
type Security struct {
	Required  bool
	Bootstrap string // a token, or empty
	// MaxSession is how long a SASL login lasts, or 0.
	MaxSession time.Duration

	// These two matter only with auth off.
	AllowRemote  bool
	AllowedHosts []string

	// Certificate, Key and ClientCA are PEM files, or empty. The listeners named in Plain do not use TLS.
	Certificate, Key, ClientCA string
	Plain                      []string
	// ByCommonName names a client by its certificate's common name, in place of the whole subject.
	ByCommonName bool
}

// allowedHosts returns the configured hosts, and the names by which the other nodes know this node.
func (c Config) allowedHosts() []string {
	own, _ := os.Hostname() // an empty name matches no request
	return append([]string{own, c.HTTPAddress.Hostname()}, c.Security.AllowedHosts...)
}

// settings returns the security flags that a starting node stores in the database.
func (s Security) settings() (settings auth.Settings) {
	if s.Required {
		settings.Auth = auth.Required
	}
	switch {
	case s.ClientCA == "":
	case s.ByCommonName:
		settings.ClientName = "cn"
	default:
		settings.ClientName = "dn"
	}
	return settings
}

// checkSettings rejects flags with which this node would let in clients that the cluster's other nodes keep out.
func (s Security) checkSettings(stored auth.Settings) error {
	switch own := s.settings().ClientName; {
	case stored.Auth == auth.Required && !s.Required:
		return errors.New("this database has been served with auth, so start with --auth required; " +
			"to open its records to everyone instead, first run pico auth disable with the same --meta-url")
	case own != "" && stored.ClientName != "" && own != stored.ClientName:
		return fmt.Errorf("this database's ACLs are written for --tls-client-name %s, and would not hold with %s; "+
			"start with that flag, or first run pico auth set-client-name %[2]s with the same --meta-url", stored.ClientName, own)
	}
	return nil
}

func readSettings(ctx context.Context, db *sqldb.DB) (auth.Settings, error) {
	stored, err := auth.ReadSettings(ctx, db.Access())
	return stored, flagError("--meta-url", err)
}

// ChangeSettings stores the settings that are not empty, for the nodes that start afterward.
func ChangeSettings(ctx context.Context, data Data, settings auth.Settings) error {
	if data.InMemory() {
		return errors.New("a database in memory remembers nothing")
	}
	if err := checkDatabasePresent(ctx, data); err != nil {
		return err
	}
	db, err := sqldb.Open(ctx, data.metaURL)
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	defer db.Close()
	guard, err := auth.New(ctx, auth.Config{Store: db.Access(), Propagate: func(context.Context) {}})
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	return guard.SaveSettings(ctx, settings)
}

// checkDatabasePresent catches a mistyped path, where opening for writing would create an empty database.
func checkDatabasePresent(ctx context.Context, data Data) error {
	// Any other error may only mean that the database has an older schema.
	if db, err := sqldb.OpenReadOnly(ctx, data.metaURL); err == nil {
		_ = db.Close()
	} else if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--meta-url: %w", err)
	}
	return nil
}
