package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/pico/pico/internal/printable"
	"github.com/pico/pico/internal/retry"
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

const (
	// barDelay keeps a progress bar from appearing for quick work.
	barDelay     = 500 * time.Millisecond
	refreshEvery = 100 * time.Millisecond
)

// startProgress shows a progress bar on standard error, if that is a terminal, until stop is called. The total is 0 if
// it is unknown. The functions done and describe are called from other goroutines.
func startProgress(process Process, total int64, done func() int64, describe func(done int64) string) (stop func()) {
	if !process.StderrIsTerminal {
		return func() {}
	}
	return inBackground(func(ctx context.Context) {
		if retry.Sleep(ctx, barDelay) != nil {
			return
		}
		display := mpb.New(mpb.WithOutput(process.Stderr), mpb.WithAutoRefresh(), mpb.WithRefreshRate(refreshEvery), mpb.WithWidth(60))
		defer display.Wait()
		bar := newBar(display, total, func() string { return describe(done()) })
		defer bar.Abort(true)
		for ctx.Err() == nil {
			bar.SetCurrent(min(done(), max(total, 0)))
			_ = retry.Sleep(ctx, refreshEvery)
		}
	})
}

// inBackground runs work in a goroutine. Calling stop cancels the work's context and waits for it to return.
func inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// newBar makes the bar one longer than the total, so that it never completes by itself.
func newBar(display *mpb.Progress, total int64, text func() string) *mpb.Bar {
	label := decor.Any(func(decor.Statistics) string { return text() })
	if total <= 0 {
		return display.New(1, mpb.SpinnerStyle().PositionLeft(), mpb.PrependDecorators(label))
	}
	return display.New(total+1, mpb.BarStyle(), mpb.AppendDecorators(label))
}
