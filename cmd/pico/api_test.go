// Under the race detector, listing the API would compile everything once more.
//go:build !race

package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the record of the exported API")

func TestTheExportedAPIIsAsRecorded(t *testing.T) {
	const module, record = "github.com/pico/pico/", "../../api.txt"
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var api []string
	for path := range exports {
		if name, own := strings.CutPrefix(path, module); own && !strings.Contains(path, "/internal/") && name != "cmd/pico" {
			pkg, err := compiled.Import(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, line := range describe(pkg) {
				api = append(api, name+": "+strings.ReplaceAll(line, module, "")+"\n")
			}
		}
	}
	if slices.Sort(api); *update {
		if err := os.WriteFile(record, []byte(strings.Join(api, "")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	recorded := slices.Collect(strings.Lines(string(text)))
	for _, line := range recorded {
		if !slices.Contains(api, line) {
			t.Errorf("this was promised, and has gone: %s", line)
		}
	}
	for _, line := range api {
		if !slices.Contains(recorded, line) {
			t.Errorf("this is new; unexport it, or promise it for good with -update: %s", line)
		}
	}
}

// describe has a line for each name, field and method. An interface is one line, as it may never gain a method.
func describe(pkg *types.Package) (lines []string) {
	own := types.RelativeTo(pkg)
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		object := pkg.Scope().Lookup(name)
		line := types.ObjectString(object, own)
		switch object := object.(type) {
		case *types.Const:
			line += " = " + object.Val().String()
		case *types.TypeName:
			if fields, is := object.Type().Underlying().(*types.Struct); is {
				line = "type " + name + " struct"
				for field := range fields.Fields() {
					if field.Exported() {
						lines = append(lines, fmt.Sprint(line, ", ", field.Name(), " ", types.TypeString(field.Type(), own)))
					}
				}
			}
			for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
				if method.Obj().Exported() {
					lines = append(lines, types.ObjectString(method.Obj(), own))
				}
			}
		}
		lines = append(lines, line)
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}
