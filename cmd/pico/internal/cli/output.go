package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/pico/pico/internal/printable"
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

// printText is not for records, whose bytes must reach a pipe unchanged.
func printText(process Process, text string) error {
	_, err := process.Write([]byte(tame(text)))
	return err
}

func printJSON[T any](process Process, value T) error {
	encoder := json.NewEncoder(jsonLines{process})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printTable aligns the columns. No cell can pass for several, or begin a row.
func printTable(process Process, rows [][]string) error {
	table, separators := tabwriter.NewWriter(process, 0, 0, 2, ' ', 0), strings.NewReplacer("\t", `\t`, "\n", `\n`)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable.Name(separators.Replace(cell))
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// tame escapes what could steer a terminal or cannot be seen, and leaves tabs and line feeds.
func tame(text string) string { return printable.Text(text) }

// tameJSON escapes the same in a JSON document, whose value does not change.
func tameJSON(text string) string { return printable.JSON(text) }

// jsonLines is a writer for whole lines of JSON, which it escapes with [tameJSON].
type jsonLines struct{ out io.Writer }

func (j jsonLines) Write(line []byte) (int, error) {
	if _, err := io.WriteString(j.out, tameJSON(string(line))); err != nil {
		return 0, err
	}
	return len(line), nil
}

// shown is a value that may be missing.
func shown[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
