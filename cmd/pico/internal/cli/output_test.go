package cli

import (
	"strings"
	"testing"
)

func TestACellCannotForgeARowOrAColumn(t *testing.T) {
	var out strings.Builder
	if err := printTable(Process{Stdout: &out}, [][]string{{"GROUP", "LAG"}, {"a\t0\nb\x1b", "7"}}); err != nil {
		t.Fatal(err)
	}
	want := "GROUP        LAG\n" + `a\t0\nb\x1b  7` + "\n"
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
