package admin

import (
	"fmt"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/pico/pico/http/internal/web"
)

const longestProfileSeconds = 300

// profile responds as net/http/pprof does. Importing that package would publish profiles, and the command line with
// its secrets, on the default mux of any program that imports Pico.
func profile(w http.ResponseWriter, c call) error {
	name, query := c.PathValue("name"), c.URL.Query()
	if name == "profile" {
		return profileCPU(w, c)
	}
	found := pprof.Lookup(name)
	if found == nil {
		return fmt.Errorf("%w: %q; try profile, heap, allocs or goroutine", errNoProfile, name)
	}
	if query.Has("gc") {
		runtime.GC()
	}
	debug, _ := strconv.Atoi(query.Get("debug")) // without a number it is the binary form
	_ = found.WriteTo(web.PacedWriter(w), debug)
	return nil
}

func profileCPU(w http.ResponseWriter, c call) error {
	seconds, err := c.number("seconds", 30, 1, longestProfileSeconds)
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(web.PacedWriter(w)); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
	case <-c.hungUp:
	}
	return nil
}
