package auth

import "context"

// The values of [Settings.Auth].
const (
	Off      = "off"
	Required = "required"
)

// Settings are what the catalog remembers of the nodes' flags, so that a node that is started
// without one of them cannot let in whom the others keep out. A field is empty if it was never set.
type Settings struct {
	// Auth is [Off] or [Required].
	Auth string
	// ClientName says which part of a certificate names its client.
	ClientName string
}

// settings takes ACLs or tokens to mean that auth is required, if nothing says otherwise. Only a node
// that requires auth can make those, and the first release did not store the setting.
func (t Tables) settings() Settings {
	if t.Settings.Auth == "" && len(t.ACLs)+len(t.Tokens) > 0 {
		t.Settings.Auth = Required
	}
	return t.Settings
}

// ReadSettings is for a node that has yet to join its cluster.
func ReadSettings(ctx context.Context, store Store) (Settings, error) {
	tables, _, err := store.Load(ctx)
	return tables.settings(), err
}

// SaveSettings stores the settings that are not empty. Once [Required] is stored, every running node
// requires auth, whatever its flags. [Off] only lets nodes start without auth: it opens none that is running.
func (g *Guard) SaveSettings(ctx context.Context, settings Settings) error {
	if settings == (Settings{}) {
		return nil
	}
	return g.change(ctx, func(s *state, _, add *Tables) error {
		if settings.Auth != s.settings.Auth {
			add.Settings.Auth = settings.Auth
		}
		if settings.ClientName != s.settings.ClientName {
			add.Settings.ClientName = settings.ClientName
		}
		return nil
	})
}
