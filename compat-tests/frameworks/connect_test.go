package frameworks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestConnectCopiesAFileThroughKills(t *testing.T) {
	t.Parallel()
	for name, exactlyOnce := range map[string]bool{"at least once": false, "exactly once": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testConnect(t, oneNode(t), exactlyOnce)
		})
	}
}

// testConnect has a distributed worker copy a file to a topic, and the topic to another file.
func testConnect(t *testing.T, c cluster, exactlyOnce bool) {
	from, to := newLineFile(t), newLineFile(t)
	w := newWorker(t, c, exactlyOnce)
	w.start()
	// After a full batch, this connector holds back the lines that it has buffered until more come.
	source := map[string]string{"connector.class": "FileStreamSource", "file": from.path, "topic": "lines", "batch.size": "1000000"}
	if exactlyOnce {
		source["exactly.once.support"] = "required"
		// So that the kills find a transaction open.
		source["transaction.boundary"], source["transaction.boundary.interval.ms"] = "interval", "3000"
		// If a worker is killed while it commits, the next one cannot read the offsets topic until that transaction times out.
		source["producer.override.transaction.timeout.ms"] = "25000"
	}
	c.createTopics(t, 1, "lines")
	topic, written := c.follow(t, "lines", kgo.ReadCommitted()), c.follow(t, "lines", kgo.ReadUncommitted())
	w.create("source", source)
	w.create("sink", map[string]string{"connector.class": "FileStreamSink", "file": to.path, "topics": "lines"})

	from.add(100)
	w.awaitOffset("source", "position", len(readFile(t, from.path)))
	w.Await(func() error { return differs("the copy", to.lines(), from.lines()) })
	last := topic.toEnd()[99].Offset
	w.awaitOffset("sink", "kafka_offset", int(last)+1)
	stable := from.lines()

	// Each kill comes as soon as new lines reach the topic, before their offset is committed.
	underLoad := func() {
		t.Helper()
		before := len(written.soFar())
		from.add(1000)
		w.Await(func() error { return differs("the topic has new lines", len(written.soFar()) > before, true) })
	}
	underLoad()
	c.crash()
	underLoad()
	w.Kill()
	c.crash()
	from.add(100)
	w.start()

	want := from.lines()
	w.Await(func() error { return differs("the copy, without repeats", withoutRepeats(to.lines()), want) })
	for _, connector := range []string{"source", "sink"} {
		w.awaitRunning(connector)
	}
	w.Terminate()
	again := slices.DeleteFunc(to.lines()[len(stable):], func(line string) bool { return !slices.Contains(stable, line) })
	checktest.Equal(t, "lines that were copied again after their offsets were committed", again, []string{})
	if exactlyOnce {
		checktest.Equal(t, "the topic", valuesByKey(topic.toEnd())[""], want)
	}
}

// lineFile is a file of lines that all differ.
type lineFile struct {
	t    testing.TB
	path string
}

func newLineFile(t testing.TB) lineFile {
	t.Helper()
	f := lineFile{t: t, path: filepath.Join(t.TempDir(), "lines.txt")}
	checktest.NoError(t, os.WriteFile(f.path, nil, 0o644))
	return f
}

func (f lineFile) lines() []string { return wholeLines(string(readFile(f.t, f.path))) }

func (f lineFile) add(count int) {
	f.t.Helper()
	var text []byte
	for n, first := 0, len(f.lines()); n < count; n++ {
		text = fmt.Appendln(text, "line", first+n)
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	checktest.NoError(f.t, err)
	defer file.Close()
	_, err = file.Write(text)
	checktest.NoError(f.t, err)
}

func withoutRepeats(lines []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(lines, func(line string) bool {
		repeat := seen[line]
		seen[line] = true
		return repeat
	})
}

// worker is Connect in distributed mode. It creates its internal topics as it does by default.
type worker struct {
	*harness.Process // the latest

	t               testing.TB
	url, properties string
}

func newWorker(t testing.TB, c cluster, exactlyOnce bool) *worker {
	t.Helper()
	url := "http://" + harness.FreeAddress(t)
	settings := []string{
		"bootstrap.servers=" + c.bootstrap,
		"listeners=" + url,
		"group.id=connect",
		"config.storage.topic=connect-configs",
		"offset.storage.topic=connect-offsets",
		"status.storage.topic=connect-status",
		"key.converter=org.apache.kafka.connect.storage.StringConverter",
		"value.converter=org.apache.kafka.connect.storage.StringConverter",
		"consumer.isolation.level=read_committed",

		// These only save time.
		"plugin.discovery=service_load",
		"offset.flush.interval.ms=500",
		"scheduled.rebalance.max.delay.ms=0",
		"session.timeout.ms=6000",
		"heartbeat.interval.ms=500",
		"consumer.session.timeout.ms=6000",
		"consumer.heartbeat.interval.ms=500",
	}
	if exactlyOnce {
		settings = append(settings, "exactly.once.source.support=enabled")
	}
	return &worker{t: t, url: url, properties: propertiesFile(t, settings...)}
}

func (w *worker) start() {
	w.t.Helper()
	w.Process = harness.Start(w.t, harness.JavaClass(w.t, classPath(w.t, connectPom), "org.apache.kafka.connect.cli.ConnectDistributed", w.properties))
}

func (w *worker) create(connector string, config map[string]string) {
	w.t.Helper()
	body, err := json.Marshal(config)
	checktest.NoError(w.t, err)
	w.Await(func() error {
		_, err := w.call(http.MethodPut, "/connectors/"+connector+"/config", body)
		return err
	})
}

// awaitOffset waits until a connector has committed an offset.
func (w *worker) awaitOffset(connector, field string, offset int) {
	w.t.Helper()
	w.awaitAnswer("/connectors/"+connector+"/offsets", `"`+field+`":`+strconv.Itoa(offset)+"}")
}

func (w *worker) awaitRunning(connector string) {
	w.t.Helper()
	w.awaitAnswer("/connectors/"+connector+"/tasks/0/status", `"state":"RUNNING"`)
}

func (w *worker) awaitAnswer(path, part string) {
	w.t.Helper()
	w.Await(func() error {
		answer, err := w.call(http.MethodGet, path, nil)
		if err == nil && !strings.Contains(answer, part) {
			return fmt.Errorf("%s lacks %s: %s", path, part, answer)
		}
		return err
	})
}

func (w *worker) call(method, path string, body []byte) (string, error) {
	request, err := http.NewRequestWithContext(harness.Context(w.t), method, w.url+path, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return string(answer), err
}
