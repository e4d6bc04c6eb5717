package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

type versionCommand struct{ jsonFlag }

type version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Run prints the version that the Go toolchain stamped on the binary.
func (c *versionCommand) Run(process Process) error {
	v := version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		v.Version = build.Main.Version
	}
	if c.JSON {
		return printJSON(process, v)
	}
	return printText(process, fmt.Sprintf("pico %s %s %s\n", v.Version, v.Go, v.Platform))
}
