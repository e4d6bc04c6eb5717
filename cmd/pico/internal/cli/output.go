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
	JSON bool `help:"Print JSON, one object per line."`
}

// Write writes a command's data to standard output. It wraps a failure in [errOutput].
func (p Process) Write(data []byte) (int, error) {
	n, err := p.Stdout.Write(data)
	if err != nil {
		err = fmt.Errorf("%w: %w", errOutput, err)
	}
	return n, err
}

// say prints a message for the user on standard error.
func (p Process) say(format string, args ...any) {
	fmt.Fprintln(p.Stderr, printable.Text(fmt.Sprintf(format, args...)))
}

// printText escapes its text, so it must not be used for records, whose bytes must reach a pipe unchanged.
func printText(process Process, text string) error {
	_, err := process.Write([]byte(printable.Text(text)))
	return err
}

func printJSON[T any](process Process, value T) error {
	encoder := json.NewEncoder(jsonLines{process})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printTable aligns the columns. It escapes tabs and line feeds, so that a cell cannot fake a column or a row.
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

// jsonLines writes whole lines of JSON, and escapes the characters that could control a terminal.
type jsonLines struct{ out io.Writer }

func (j jsonLines) Write(line []byte) (int, error) {
	if _, err := io.WriteString(j.out, printable.JSON(string(line))); err != nil {
		return 0, err
	}
	return len(line), nil
}

// shown formats an optional value. It returns "" for nil.
func shown[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
