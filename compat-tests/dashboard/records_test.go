package dashboard

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestEveryByteIsVisible(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	const largeNumber = `{"id":9007199254740993,"id":1.10}`
	checktest.NoError(t, connect(t, node, kgo.DefaultProduceTopic("bytes")).ProduceSync(harness.Context(t),
		&kgo.Record{Key: []byte{0, 0, 0, 10}, Value: []byte{0, 0, 0, 0, 0, 0, 0, 9}},
		&kgo.Record{Key: []byte(" a b  c "), Value: []byte("   "), Headers: []kgo.RecordHeader{
			{Key: "trace", Value: []byte("a")}, {Key: "trace", Value: []byte{0xff}}, {Key: "trace", Value: []byte("b")},
			{Key: "7"}, {Key: "", Value: []byte{}},
		}},
		&kgo.Record{Key: []byte{}, Value: []byte{}},
		&kgo.Record{},
		&kgo.Record{Key: []byte("\ufeffé\u00a0\u200b\u3164\U000e0041"), Value: []byte("pay \u202e001 to\r\nسلام \u2764\ufe0f\x1b\n")},
		&kgo.Record{Key: []byte("caf\xe9"), Value: []byte(largeNumber)},
		&kgo.Record{Key: []byte("long"), Value: []byte(strings.Repeat("tea", 200) + "\x00")},
	).FirstErr())
	request(t, "PUT", node.HTTP+"/a%E2%80%AEtxt.exe%20", "")

	b := browse(t, node)
	b.press("Topics")
	b.see(`/a\u202etxt.exe·`)
	b.press("/bytes")
	b.seeColumn("Records", 3, `\x00\x00\x00\n`, "·a b··c·", "empty", "none", `\ufeffé\u00a0\u200b\u3164\U000e0041`, "base64 Y2Fm6Q==", "long")
	b.seeColumn("Records", 4, `\x00\x00\x00\x00\x00\x00\x00\t`, "···", "empty", "tombstone", `pay \u202e001 to\r\n`+"سلام \u2764\ufe0f"+`\x1b\n`, largeNumber,
		strings.Repeat("tea", 33)+"t… 601 bytes")
	b.see("trace: a\ntrace: base64 /w==\ntrace: b\n7: null\nempty: empty")
	b.do(chromedp.Evaluate[chromedp.Void](`document.querySelector("summary").click()`))
	b.see(strings.Repeat("tea", 200) + `\x00`)
	b.inspect("bytes")
}

func TestGoToTakesWhatThePagePrintsAndWhatPeopleType(t *testing.T) {
	t.Parallel()
	node, began := harness.StartNode(t, harness.Directory(t.TempDir())), time.Date(2026, 1, 31, 9, 0, 0, 695e6, time.UTC)
	var records []*kgo.Record
	for i := range 1300 {
		records = append(records, &kgo.Record{Value: []byte("tea"), Timestamp: began.Add(time.Duration(i) * time.Second)})
	}
	records = append(records, &kgo.Record{Value: []byte("recent"), Timestamp: time.Now().Add(-time.Hour)})
	checktest.NoError(t, connect(t, node, kgo.DefaultProduceTopic("orders")).ProduceSync(harness.Context(t), records...).FirstErr())
	b := browse(t, node)
	b.open("/topic?name=/orders")
	for typed, from := range map[string]int{"2026-01-31 09:01:00.695": 60, "1,200": 1200, "1d": 1300, strconv.FormatInt(began.UnixMilli()+7000, 10): 7} {
		b.fill("Go to an offset or a time", typed+"\r")
		b.seeColumn("Records", 1, numbered("%d", from, min(from+20, 1301))...)
	}

	// The partition runs from 100 to 2,000,000, and the time is 2026-03-10 12:00 UTC.
	for want, spellings := range map[string][]string{
		"offset 1200":                      {"1200", " 1,200 ", "1 200", "1\u202f200", "1.200", "1_200", "1'200", "１２００", "#1200", "Offset 1,200"},
		"offset 1200000":                   {"1,200,000", "12,00,000"},
		"offset 1999990":                   {"-10"},
		"offset 2000000":                   {"now", "END"},
		"offset 100":                       {"start", "-3,000,000"},
		"2026-03-09 12:00:00.000":          {"1d", "1 day", "a day ago", "24H", "-1d", "now-1d", "last day", "1,440 minutes", "86400s"},
		"2026-03-10 10:30:00.000":          {"1h30m", "1h 30m", "1.5h", "1,5 h", "90 min ago", "1 hour and 30 minutes", "10:30", "today 10:30 am", "11:30+01:00"},
		"2026-03-09 21:00:00.000":          {"21:00", "9pm", "yesterday 21:00", "yesterday at 9 PM"},
		"2026-02-24 12:00:00.000":          {"2w"},
		"2026-01-31 00:00:00.000":          {"2026-01-31", "2026/1/31", "31.01.2026", "31/01/2026", "1/31/2026", "Jan 31", "January 31st, 2026", "31-Jan-2026", "2026-01-31 UTC"},
		"2026-01-31 09:00:00.000":          {"2026-01-31 09:00", "2026-01-31t9:00", `"2026-01-31T09:00:00Z"`, "2026-01-31 09:00:00 +0000 UTC", "2026-01-31T04:00:00-05:00", "1769850000", "@1769850000"},
		"2026-01-31 09:00:01.000":          {"Sat, 31 Jan 2026 09:00:01 GMT", "Sat Jan 31 09:00:01 UTC 2026", "Sat Jan 31 2026 10:00:01 GMT+0100 (Central European Time)", "1/31/2026, 9:00:01 AM"},
		"2026-01-31 09:00:00.695":          {"2026-01-31 09:00:00,695", "2026-01-31T09:00:00.695123456Z", "1769850000695", "1,769,850,000,695", "1769850000695123", "1769850000695123456", "1769850000.695"},
		"1970-01-01 00:00:00.005":          {"1970-01-01 00:00:00.005"},
		"+055841-01-01 00:00:00.000":       {"+055841-01-01 00:00:00.000"},
		"9007199254740993 ms since 1970":   {"9007199254740993 ms since 1970"},
		"is past the end":                  {"2,000,001", "#1769850000"},
		"either number could be the month": {"01/02/2026"},
		"is not an offset":                 {"soon", " ", "2026-02-30", "2026-01-31 25:00", "2026-01-31 09:00 PST", "1,2", "1.5", "15 parsecs"},
	} {
		for i, got := range b.parsePlaces(spellings) {
			if !strings.Contains(got, want) || strings.HasPrefix(want, "offset") && got != want {
				t.Errorf("%q gives %q, want %q", spellings[i], got, want)
			}
		}
	}
}

// parsePlaces returns what the page makes of each text: an offset, a time as the page prints it, or a message.
func (b browser) parsePlaces(texts []string) (places []string) {
	b.t.Helper()
	list, _ := json.Marshal(texts)
	b.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`window.places = []; void Promise.all([import("./assets/place.js"), import("./assets/format.js")])
		.then(([{ parsePlace }, { time }]) => (window.places = %s.map((text) => {
			try {
				const { seq, millis } = parsePlace(text, { start: 100n, end: 2000000n }, Date.UTC(2026, 2, 10, 12));
				return seq === undefined ? time(millis) : "offset " + seq;
			} catch (error) {
				return error.message.replace(/ such as.*/, "").replace(/“.*”/, "It");
			}
		})))`, list)))
	harness.Eventually(b.t, func() error {
		if places = evaluate[[]string](b, "window.places"); len(places) != len(texts) {
			return fmt.Errorf("the page has parsed %q", places)
		}
		return nil
	})
	return places
}

func TestAnOpenTopicKeepsUpWithChanges(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	request(t, "PUT", node.HTTP+"/orders", "")
	b := browse(t, node)
	b.press("Topics")
	b.fill("Name", "orders")
	b.press("Create")
	b.see("/orders already exists, so nothing was created.")
	b.press("/orders")
	b.see("No records here.")
	request(t, "POST", node.HTTP+"/orders", "first")
	b.seeColumn("Records", 4, "first")
	request(t, "POST", node.HTTP+"/orders", "second")
	b.await(`[...document.querySelectorAll("button")].find((b) => b.textContent === "Newer").ariaDisabled === "false"`)
	b.press("Newer")
	b.seeColumn("Records", 4, "second")

	request(t, "DELETE", node.HTTP+"/orders", "")
	request(t, "PUT", node.HTTP+"/orders", "")
	request(t, "POST", node.HTTP+"/orders?lines", "new\ntopic")
	b.seeColumn("Records", 4, "new", "topic")
	request(t, "DELETE", node.HTTP+"/orders", "")
	b.seeColumn("Records", 4)
	b.seeColumn("Partitions", 1)
}

func TestATokenThatSeesNoTopicsIsNotToldThatThereAreNone(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()), harness.Secured()...)
	request(t, "PUT", node.HTTP+"/orders", "")
	b := browse(t, node)
	b.fill("Token", command(t, node, harness.RootToken, "auth", "issue", "team", "--allow", "read", "--prefix", "/team/")+"\r")
	b.see("The overview needs a token that may describe the cluster")
	b.press("Topics")
	b.see("No topics that this token may see")
	b.seeNo("No topics yet", "9092", "4437")
}
