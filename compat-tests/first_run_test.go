package compat

import (
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// TestFirstRun starts Pico in an empty folder, as a new user does, and finds it
// by what it prints. Only the ports are not the defaults.
func TestFirstRun(t *testing.T) {
	t.Parallel()
	banner := regexp.MustCompile(`Pico is ready\.\n +kafka +(\S+)\n +http +http://(\S+)\n +admin +http://(\S+)\n +storage +(.+)\n +metadata +(.+)\n`)
	for name, flags := range map[string][]string{
		"no flags":       nil,
		"relative paths": {"--meta-url", "sqlite:./data/meta.db", "--storage=-2@file://./objects"},
	} {
		t.Run(name, func(t *testing.T) {
			folder, err := filepath.EvalSymlinks(t.TempDir())
			checktest.NoError(t, err)
			cmd := harness.Pico(t, append([]string{"serve"}, flags...)...)
			cmd.Dir = folder
			cmd.Env = append(cmd.Env, "PICO_KAFKA_LISTEN=127.0.0.1:0", "PICO_LISTEN=127.0.0.1:0", "PICO_ADMIN_LISTEN=127.0.0.1:0")
			process := harness.Start(t, cmd)
			var said []string
			process.Await(func() error {
				if said = banner.FindStringSubmatch(process.Stderr()); said == nil {
					return errors.New("it has not said where it serves")
				}
				return nil
			})
			node := &harness.Node{Kafka: said[1], HTTP: said[2], Admin: said[3]}
			checktest.Equal(t, "storage", said[4], harness.Directory(filepath.Join(folder, "objects")).URL)
			checktest.Equal(t, "metadata", said[5], filepath.Join(folder, "data", "meta.db"))

			checktest.Equal(t, "status of /ready", request(t, http.MethodGet, node.Admin+"/ready", "").status, http.StatusOK)
			checktest.Equal(t, "status of a create", request(t, http.MethodPut, node.HTTP+"/hello", "").status, http.StatusCreated)
			checktest.Equal(t, "status of an append", request(t, http.MethodPost, node.HTTP+"/hello", "world").status, http.StatusOK)
			checktest.Equal(t, "read over Kafka", string(franzConsume(t, node, "hello")[0].Value), "world")
			checktest.Equal(t, "exit code", process.Terminate(), 0)
		})
	}
}
