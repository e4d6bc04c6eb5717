package cli

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

type configCommand struct {
	Set  configSet    `cmd:"" help:"Save the connection flags that are given in a profile. The first profile is put in use."`
	Get  configGet    `cmd:"" help:"Show a profile, without its token."`
	Ls   configList   `cmd:"" help:"List the profiles."`
	Rm   configRemove `cmd:"" help:"Remove a profile."`
	Use  configUse    `cmd:"" help:"Use a profile when --profile names none."`
	Path configPath   `cmd:"" help:"Print where the profiles are kept."`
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
	if c.Name == "" || tame(c.Name) != c.Name {
		return usage("a profile's name cannot be empty or have control characters")
	}
	given := g.connection
	if given.TLSCA != "" {
		if given.TLSCA, err = filepath.Abs(given.TLSCA); err != nil {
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
			saved.Token = "" // it is another node's, as is the admin address of another endpoint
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
		Name: name, InUse: name == p.Current, Endpoint: cmp.Or(c.Endpoint, defaultEndpoint), AdminEndpoint: c.AdminEndpoint, Protocol: cmp.Or(c.Protocol, "pico"),
		HTTP2: c.HTTP2 != nil && *c.HTTP2, HasToken: c.Token != "", TLSCA: c.TLSCA,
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
		if delete(p.Profiles, c.Name); p.Current == c.Name {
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
