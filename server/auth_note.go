package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/sqldb"
)

// The storage has an empty object while its cluster requires auth. The database decides whether
// it does, so only a restore reads the note: its backup may be from before auth was turned on.

func authNoteKey(clusterID string) string { return "auth-required/" + clusterID }

// noteAuth is for a node whose engine has found the database to be the storage's current one.
func noteAuth(ctx context.Context, store storage.Store, clusterID string, required, disabled bool) error {
	var err error
	switch {
	case required:
		err = store.Put(ctx, authNoteKey(clusterID), nil)
	case disabled:
		err = store.Delete(ctx, []string{authNoteKey(clusterID)})
	}
	if err != nil {
		return fmt.Errorf("--storage: record whether auth is required: %w", err)
	}
	return nil
}

// restoreAuth makes a database require auth if its storage has the note, and reports whether the database does.
func restoreAuth(ctx context.Context, store storage.Store, db *sqldb.DB) (required bool, _ error) {
	cluster, err := db.Catalog().Cluster(ctx)
	if err != nil {
		return false, fmt.Errorf("--meta-url: %w", err)
	}
	switch _, err := store.Get(ctx, authNoteKey(cluster.ID), 0, -1); {
	case err == nil:
		return true, storeSettings(ctx, db, auth.Settings{Auth: auth.Required})
	case !errors.Is(err, fs.ErrNotExist):
		return false, fmt.Errorf("--storage: %w", err)
	}
	stored, err := readSettings(ctx, db)
	return stored.Auth == auth.Required, err
}
