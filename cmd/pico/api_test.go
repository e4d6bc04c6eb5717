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

var update = flag.Bool("update", false, "add what is new to the record of the exported API")

// promised lists the packages that other programs may import. All the others are Pico's own.
var promised = []string{"engine", "engine/objstore", "meta"}

// publicNames gives the name by which users know a type that one of Pico's own packages declares.
var publicNames = strings.NewReplacer(
	"engine/catalog.Catalog", "(the catalog)", "engine/catalog.", "engine.", "engine/core.", "engine.", "engine/repair.", "engine.", "engine/storage.", "engine.",
)

func TestTheExportedAPIIsAsRecorded(t *testing.T) {
	const module, record = "github.com/pico/pico/", "../../api.txt"
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", module+"meta", module+"engine", module+"engine/objstore").Output()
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
	for _, name := range promised {
		pkg, err := compiled.Import(module + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range describe(pkg) {
			line = strings.ReplaceAll(publicNames.Replace(strings.ReplaceAll(line, module, "")), name+".", "")
			if !strings.Contains(line, "engine/vfs.") { // a store's Files are only for the engine
				api = append(api, name+": "+line+"\n")
			}
		}
	}
	text, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	recorded := slices.Collect(strings.Lines(string(text)))
	if *update {
		recorded = slices.Compact(slices.Sorted(slices.Values(append(recorded, api...))))
		if err := os.WriteFile(record, []byte(strings.Join(recorded, "")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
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

// describe has a line for each name, field and method. An interface's has a count, as it may never gain a method.
func describe(pkg *types.Package) (lines []string) {
	own := types.RelativeTo(pkg)
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		object := pkg.Scope().Lookup(name)
		line := types.ObjectString(object, own)
		switch object := object.(type) {
		case *types.Func:
			line = "func " + name + signature(object, own)
		case *types.Const:
			line += " = " + object.Val().String()
		case *types.TypeName:
			line = "type " + name + " " + object.Type().Underlying().String()
			if methods, is := object.Type().Underlying().(*types.Interface); is {
				line = fmt.Sprint("type ", name, " interface of ", methods.NumMethods(), " methods")
			}
			if fields, is := object.Type().Underlying().(*types.Struct); is {
				line = "type " + name + " struct"
				for field := range fields.Fields() {
					if field.Embedded() && field.Exported() {
						lines = append(lines, line+", embeds "+field.Name())
					} else if field.Exported() {
						lines = append(lines, fmt.Sprint(line, ", ", field.Name(), " ", types.TypeString(field.Type(), own)))
					}
				}
			}
			receiver := object.Type()
			if !types.IsInterface(receiver) {
				receiver = types.NewPointer(receiver)
			}
			for method := range types.NewMethodSet(receiver).Methods() {
				if method.Obj().Exported() {
					lines = append(lines, "func "+name+"."+method.Obj().Name()+signature(method.Obj(), own))
				}
			}
		}
		lines = append(lines, line)
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}

// signature leaves out the names of parameters, on which no program depends.
func signature(function types.Object, own types.Qualifier) string {
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var all []*types.Var
		for each := range tuple.Variables() {
			all = append(all, types.NewParam(token.NoPos, nil, "", each.Type()))
		}
		return types.NewTuple(all...)
	}
	s := function.Type().(*types.Signature)
	return strings.TrimPrefix(types.TypeString(types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic()), own), "func")
}
