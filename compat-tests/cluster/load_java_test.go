package cluster

import (
	"encoding/json"
	"strings"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

// addJava starts the clients of Load.java, which prints their events until its input ends.
// They end with the other clients, or earlier with the function that it returns. They cannot be abandoned.
func (l *load) addJava() (end func()) {
	cmd := harness.Java(l.t, "testdata/Load.java", strings.Join(l.cluster.Seeds(), ","))
	input, err := cmd.StdinPipe()
	checktest.NoError(l.t, err)
	java := harness.Start(l.t, cmd)
	l.groups = append(l.groups, "copiers", "followers")
	ended := make(chan struct{})
	l.start(func() {
		defer close(ended)
		for taken, running := 0, true; running; {
			if !l.rest() {
				_ = input.Close()
			}
			running = java.Running()
			for line := range strings.Lines(java.Stdout()[taken:]) {
				var e historytest.Event
				if !strings.HasSuffix(line, "\n") {
					break
				} else if err := json.Unmarshal([]byte(line), &e); err != nil {
					l.surprise("Java says %s: %v", line, err)
				}
				l.history.Add(e)
				taken += len(line)
			}
		}
	}, append(namesAt("java", shared), append(namesAt("followers", kept), "copiers")...)...)
	l.awaitProgress()
	return func() {
		_ = input.Close()
		java.Wait()
		<-ended
	}
}
