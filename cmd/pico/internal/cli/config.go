package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/internal/printable"
)

type configCommand struct {
	Set  configSet    `cmd:"" help:"Save the given connection flags in a profile. The first profile becomes the default."`
	Get  configGet    `cmd:"" help:"Show a profile, without its token."`
	Ls   configList   `cmd:"" help:"List the profiles."`
	Rm   configRemove `cmd:"" help:"Remove a profile."`
	Use  configUse    `cmd:"" help:"Make a profile the default."`
	Path configPath   `cmd:"" help:"Print the path of the profiles file."`
}

func (*configCommand) Help() string {
	return `  pico config set staging --endpoint https://pico.example.com --http2
  pico config use staging
  pico --profile staging ls`
}

type profileArgument struct {
	Name string `arg:"" help:"The profile."`
}

type configSet struct{ profileArgument }

func (c *configSet) Run(g *globals) (err error) {
	if c.Name == "" || printable.Text(c.Name) != c.Name {
		return usage("a profile's name cannot be empty or have control characters")
	}
	given := g.connection
	if given.TLSCA != "" {
		given.TLSCA, err = filepath.Abs(given.TLSCA)
		if err != nil {
			return err
		}
	}
	if _, err := given.adminConfig(); err != nil {
		return err
	}
	if _, err := given.clientConfig(); err != nil {
		return err
	}
	return changeProfiles(func(p *profiles) error {
		if len(p.Profiles) == 0 {
			p.Current = c.Name
		}
		saved := p.Profiles[c.Name]
		if given.Endpoint != "" && given.Endpoint != saved.Endpoint {
			saved.Token = "" // the saved token and admin address belong to the old endpoint
			if saved.Endpoint != "" {
				saved.AdminEndpoint = ""
			}
		}
		if given.AdminEndpoint != "" && saved.AdminEndpoint != "" && given.AdminEndpoint != saved.AdminEndpoint {
			saved.Token = ""
		}
		p.Profiles[c.Name] = given.over(saved)
		return nil
	})
}

// shownProfile is a profile with its defaults, and without its secret.
type shownProfile struct {
	Name          string   `json:"name"`
	InUse         bool     `json:"in_use"`
	Endpoint      string   `json:"endpoint"`
	AdminEndpoint string   `json:"admin_endpoint,omitempty"`
	Protocol      protocol `json:"protocol"`
	HTTP2         bool     `json:"http2"`
	HasToken      bool     `json:"has_token"`
	TLSCA         string   `json:"tls_ca,omitempty"`
}

func (p profiles) show(name string) shownProfile {
	c := p.Profiles[name]
	return shownProfile{
		Name: name, InUse: name == p.Current, Endpoint: cmp.Or(c.Endpoint, defaultEndpoint), AdminEndpoint: c.AdminEndpoint,
		Protocol: cmp.Or(c.Protocol, "pico"), HTTP2: c.HTTP2 != nil && *c.HTTP2, HasToken: c.Token != "", TLSCA: c.TLSCA,
	}
}

type configGet struct {
	Name string `arg:"" optional:"" help:"The profile. Default: the one in use."`
	jsonFlag
}

func (c *configGet) Run(process Process, g *globals) error {
	file, err := loadProfiles()
	if err != nil {
		return err
	}
	name := cmp.Or(c.Name, g.Profile, file.Current)
	if name == "" {
		return fmt.Errorf("%w: none is in use", errNoProfile)
	}
	if _, err := file.find(name); err != nil {
		return err
	}
	p := file.show(name)
	if c.JSON {
		return printJSON(process, p)
	}
	return printTable(process, slices.DeleteFunc([][]string{
		{"name", p.Name}, {"endpoint", p.Endpoint}, {"admin_endpoint", p.AdminEndpoint}, {"protocol", string(p.Protocol)},
		{"http2", shown(&p.HTTP2)}, {"has_token", shown(&p.HasToken)}, {"tls_ca", cmp.Or(p.TLSCA, "-")},
	}, func(row []string) bool { return row[1] == "" }))
}

type configList struct{ jsonFlag }

func (c *configList) Run(process Process) error {
	file, err := loadProfiles()
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(file.Profiles)) {
		switch p := file.show(name); {
		case c.JSON:
			err = cmp.Or(err, printJSON(process, p))
		case p.InUse:
			rows = append(rows, []string{name, p.Endpoint + " (in use)"})
		default:
			rows = append(rows, []string{name, p.Endpoint})
		}
	}
	return cmp.Or(err, printTable(process, rows))
}

type configRemove struct{ profileArgument }

func (c *configRemove) Run() error {
	return changeProfiles(func(p *profiles) error {
		_, err := p.find(c.Name)
		delete(p.Profiles, c.Name)
		if p.Current == c.Name {
			p.Current = ""
		}
		return err
	})
}

type configUse struct{ profileArgument }

func (c *configUse) Run() error {
	return changeProfiles(func(p *profiles) error {
		_, err := p.find(c.Name)
		p.Current = c.Name
		return err
	})
}

type configPath struct{ jsonFlag }

func (c *configPath) Run(process Process) error {
	path, err := profilesPath()
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(process, map[string]string{"path": path})
	}
	return printText(process, path+"\n")
}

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

// loadProfiles returns no profiles, and no error, if the user has no profiles file or no home directory.
func loadProfiles() (profiles, error) {
	var file profiles
	path, _ := profilesPath()
	data, err := os.ReadFile(path)
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) > 0 {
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
		return saved, fmt.Errorf("%w: %q; pico config ls lists the profiles", errNoProfile, name)
	}
	return saved, nil
}

// changeProfiles replaces the file atomically. Only the file's owner may read it, because it holds tokens.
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
