// Package dashboard drives the dashboard in Chromium, by keyboard alone.
package dashboard

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var screenshots = flag.String("screenshots", "", "a directory for a picture of each page, light, dark and narrow")

func TestMain(m *testing.M) { harness.Main(m) }

type browser struct {
	t   *testing.T
	tab context.Context //nolint:containedctx // it is how chromedp names a tab
}

// browse fails the test for an exception, and for a breach of the content policy.
func browse(t *testing.T, node *harness.Node) browser {
	process, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Program(t, "chromium")), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.StartTimeout(harness.Timeout),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	tab, closeTab := chromedp.NewContext(process)
	messages, heard := chromedp.Console(tab), make(chan struct{})
	go func() {
		defer close(heard)
		for m, err := range messages {
			if err != nil {
				return
			} else if !strings.HasPrefix(m.Text, "Failed to load resource") { // the page shows refusals
				t.Errorf("the console says %v", m)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stop()
		<-heard
	})
	b := browser{t, tab}
	b.do(chromedp.EmulateViewport(1200, 760), chromedp.Navigate("http://"+node.Admin))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	checktest.NoError(b.t, chromedp.Do(b.tab, steps...))
}

func evaluate[T string | bool | []string](b browser, script string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.tab, chromedp.Evaluate[T](script))
	checktest.NoError(b.t, err)
	return result
}

// see waits until the page shows every text.
func (b browser) see(texts ...string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		page := evaluate[string](b, "document.body.innerText")
		if i := slices.IndexFunc(texts, func(text string) bool { return !strings.Contains(page, text) }); i >= 0 {
			return fmt.Errorf("no %q in:\n%s", texts[i], page)
		}
		return nil
	})
}

// seeNo waits until the page shows none of the texts.
func (b browser) seeNo(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(fmt.Sprintf("!document.body.innerText.includes(%q)", text))
	}
}

// await waits until an expression is true.
func (b browser) await(condition string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		if !evaluate[bool](b, condition) {
			return fmt.Errorf("%s is false of:\n%s", condition, evaluate[string](b, "document.body.innerText"))
		}
		return nil
	})
}

// open goes to a page by its address, as a bookmark does.
func (b browser) open(page string) {
	b.t.Helper()
	b.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("location.hash = %q", page)))
}

// seeColumn waits until a column of a table has these cells, and no others.
func (b browser) seeColumn(table string, column int, want ...string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		got := evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll('[aria-label="%s"] td:nth-child(%d)')].map((cell) => cell.textContent)`, table, column))
		if !slices.Equal(got, want) {
			return fmt.Errorf("column %d of %s has %q, want %q; the page:\n%s", column, table, got, want, evaluate[string](b, "document.body.innerText"))
		}
		return nil
	})
}

// tabTo presses Tab until the focus is on a link, a button or a field of that name.
func (b browser) tabTo(name string) {
	b.t.Helper()
	const focused = `((e) => e.matches("a, button, input, textarea") ? (e.labels?.[0] ?? e).textContent : "")(document.activeElement)`
	b.see(name)
	for range 200 {
		if evaluate[string](b, focused) == name {
			return
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.t.Fatalf("Tab does not reach %q", name)
}

func (b browser) press(name string) {
	b.t.Helper()
	b.tabTo(name)
	b.do(chromedp.KeyEvent(kb.Enter))
}

func (b browser) fill(name, text string) {
	b.t.Helper()
	b.tabTo(name)
	b.do(chromedp.Evaluate[chromedp.Void]("document.activeElement.select()"), chromedp.KeyEvent(kb.Backspace+text))
}

// inspect wants the page to follow the colour scheme, and to fit a telephone.
func (b browser) inspect(page string) {
	b.t.Helper()
	backgrounds := map[string]bool{}
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 360}, {"dark", "dark", 1200}, {"light", "light", 1200}} {
		_, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		})
		checktest.NoError(b.t, err)
		b.do(chromedp.EmulateViewport(look.width, 640))
		backgrounds[evaluate[string](b, "getComputedStyle(document.body).backgroundColor")] = true
		if evaluate[bool](b, "document.documentElement.scrollWidth > innerWidth") {
			b.t.Errorf("%s is wider than %d pixels", page, look.width)
		}
		if *screenshots != "" {
			picture, err := chromedp.Run(b.tab, chromedp.FullScreenshot(100))
			checktest.NoError(b.t, err)
			checktest.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, page+"-"+look.name+".png"), picture, 0o600))
		}
	}
	if len(backgrounds) != 2 {
		b.t.Errorf("%s has the backgrounds %v, want a light and a dark", page, backgrounds)
	}
}
