package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pico/pico/engine/vfs"
)

var errNoProfile = errors.New("no such profile")

// profiles is the file that pico config keeps.
type profiles struct {
	Current  string                `json:"current,omitempty"`
	Profiles map[string]connection `json:"profiles"`
}

func profilesPath() (string, error) {
	if path := os.Getenv("PICO_CONFIG"); path != "" {
		return path, nil
	}
	folder, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("%w; set PICO_CONFIG to a file for the profiles", err)
	}
	return filepath.Join(folder, "pico", "config.json"), nil
}

// loadProfiles finds none for a user with no file, or with no home.
func loadProfiles() (profiles, error) {
	var file profiles
	path, _ := profilesPath()
	data, err := os.ReadFile(path)
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) > 0 {
		in := json.NewDecoder(bytes.NewReader(data))
		in.DisallowUnknownFields()
		err = in.Decode(&file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return file, fmt.Errorf("read the profiles in %s: %w", path, err)
	}
	if len(file.Profiles) > 0 {
		vfs.KeepPrivate(path) // it may have been copied, or written by hand
	}
	if file.Profiles == nil {
		file.Profiles = map[string]connection{}
	}
	return file, nil
}

func (p profiles) find(name string) (connection, error) {
	saved, found := p.Profiles[name]
	if !found {
		return saved, fmt.Errorf("%w: %q; pico config ls shows those that there are", errNoProfile, name)
	}
	return saved, nil
}

// changeProfiles replaces the file whole. Only its owner may read it, as it holds tokens.
func changeProfiles(change func(*profiles) error) error {
	path, err := profilesPath()
	if err != nil {
		return err
	}
	file, err := loadProfiles()
	if err == nil {
		err = change(&file)
	}
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".config-")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	out := json.NewEncoder(temporary)
	out.SetIndent("", "  ")
	if err := errors.Join(out.Encode(file), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}
