package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/meta/sqldb"
)

// settings is what a node's start has the database remember.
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

// checkSettings refuses flags with which a node would let in whom the database's other nodes keep out.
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
	if err != nil {
		return stored, fmt.Errorf("--meta-url: %w", err)
	}
	return stored, nil
}

// ChangeSettings stores the settings that are not empty, for the nodes that start from then on.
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
	return storeSettings(ctx, db, settings)
}

func storeSettings(ctx context.Context, db *sqldb.DB, settings auth.Settings) error {
	guard, err := auth.New(ctx, auth.Config{Store: db.Access(), Propagate: func(context.Context) {}})
	if err != nil {
		return fmt.Errorf("--meta-url: %w", err)
	}
	return guard.SaveSettings(ctx, settings)
}

// checkDatabasePresent refuses a mistyped path, where opening to write would make a database.
func checkDatabasePresent(ctx context.Context, data Data) error {
	// Any other error may only mean that the database has an older schema.
	if db, err := sqldb.OpenReadOnly(ctx, data.metaURL); err == nil {
		_ = db.Close()
	} else if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--meta-url: %w", err)
	}
	return nil
}
