package cli

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

type jsonFlag struct {
	JSON bool `help:"Print JSON, an object to a line."`
}

// Write is for a command's data, and marks a failure as [errOutput].
func (p Process) Write(data []byte) (int, error) {
	n, err := p.Stdout.Write(data)
	if err != nil {
		err = fmt.Errorf("%w: %w", errOutput, err)
	}
	return n, err
}

// say is for all that is not data.
func (p Process) say(format string, args ...any) {
	fmt.Fprintln(p.Stderr, tame(fmt.Sprintf(format, args...)))
}

func printText(process Process, text string) error {
	_, err := process.Write([]byte(text))
	return err
}

func printJSON[T any](process Process, value T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return printText(process, tameJSON(text.String()))
}

// printTable aligns the columns. No cell can pass for several, or begin a row.
func printTable(process Process, rows [][]string) error {
	table, separators := tabwriter.NewWriter(process, 0, 0, 2, ' ', 0), strings.NewReplacer("\t", `\t`, "\n", `\n`)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = separators.Replace(tame(cell))
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// tame escapes what could steer a terminal, and leaves tabs and line feeds.
func tame(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || unicode.IsControl(r) && r != '\t' && r != '\n' {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// tameJSON escapes the controls that JSON allows as they are.
func tameJSON(text string) string {
	isRaw := func(r rune) bool { return r >= 0x7f && unicode.IsControl(r) }
	var out strings.Builder
	for at := strings.IndexFunc(text, isRaw); at >= 0; at = strings.IndexFunc(text, isRaw) {
		r, size := utf8.DecodeRuneInString(text[at:])
		fmt.Fprintf(&out, `%s\u%04x`, text[:at], r)
		text = text[at+size:]
	}
	return out.String() + text
}

// shown is a value that may be missing.
func shown[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
