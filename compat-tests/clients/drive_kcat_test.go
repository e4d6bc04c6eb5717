package clients

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// Delimiters that no record holds.
const (
	kcatFieldEnd  = "<field>"
	kcatRecordEnd = "<record>"
)

type kcatDriver struct{}

func (kcatDriver) connect(t testing.TB, broker string) func(request) answer {
	harness.Program(t, "kcat")
	return func(r request) answer {
		switch r.Call {
		case produce:
			for _, given := range r.Records {
				kcatProduce(t, broker, r, given)
			}
			return answer{}
		case consume:
			return answer{Records: kcatConsume(t, broker, r)}
		default:
			return kcatList(t, broker, r)
		}
	}
}

func (kcatDriver) join(t testing.TB, broker, topic, group string, _ protocol) member {
	// -E keeps kcat running while the node is down.
	process := harness.Start(t, kcat(t, broker, "-G", group, "-E", "-u", "-X", "auto.offset.reset=earliest", "-f", "%p %o\n", topic))
	return member{read: process.Stdout, leave: func() { checktest.Equal(t, "kcat's exit code", process.Terminate(), 0) }}
}

func kcat(t testing.TB, broker string, args ...string) *exec.Cmd {
	t.Helper()
	// -F keeps the user's own kcat.conf out.
	return exec.Command(harness.Program(t, "kcat"), append([]string{"-F", os.DevNull, "-b", broker}, args...)...)
}

func kcatVersion(t testing.TB) string {
	t.Helper()
	return versionAfter(t, "Version ", harness.Run(t, exec.Command(harness.Program(t, "kcat"), "-V")))
}

// kcatProduce writes one record, since headers and nulls are set for a whole run.
func kcatProduce(t testing.TB, broker string, r request, given record) {
	t.Helper()
	args := []string{"-P", "-t", r.Topic, "-z", r.Codec, "-K", kcatFieldEnd, "-D", kcatRecordEnd}
	if given.Key == nil || given.Value == nil {
		args = append(args, "-Z")
	}
	for _, h := range given.Headers {
		if h.Value == nil {
			args = append(args, "-H", h.Key)
		} else {
			args = append(args, "-H", h.Key+"="+string(h.Value))
		}
	}
	cmd := kcat(t, broker, args...)
	cmd.Stdin = strings.NewReader(string(given.Key) + kcatFieldEnd + string(given.Value) + kcatRecordEnd)
	harness.Run(t, cmd)
}

func kcatConsume(t testing.TB, broker string, r request) (records []record) {
	t.Helper()
	format := strings.Join([]string{"%o %T %K %S", "%k", "%s", "%h"}, kcatFieldEnd) + kcatRecordEnd
	output := harness.Run(t, kcat(t, broker, "-C", "-t", r.Topic, "-c", strconv.Itoa(r.Count), "-f", format))
	for printed := range strings.SplitSeq(strings.TrimSuffix(output, kcatRecordEnd), kcatRecordEnd) {
		fields := strings.Split(printed, kcatFieldEnd)
		read := record{Headers: []header{{Key: fields[3]}}}
		var keyLength, valueLength int
		_, err := fmt.Sscan(fields[0], &read.Offset, &read.Timestamp, &keyLength, &valueLength)
		checktest.NoError(t, err)
		if keyLength >= 0 {
			read.Key = []byte(fields[1])
		}
		if valueLength >= 0 {
			read.Value = []byte(fields[2])
		}
		records = append(records, read)
	}
	return records
}

// withHeadersAsKcatPrints joins the headers into one text, which cannot be taken apart again.
func withHeadersAsKcatPrints(r record) record {
	var printed []string
	for _, h := range r.Headers {
		if h.Value == nil {
			h.Value = []byte("NULL")
		}
		printed = append(printed, h.Key+"="+string(h.Value))
	}
	r.Headers = []header{{Key: strings.Join(printed, ",")}}
	return r
}

// kcatList answers the three calls that -L can.
func kcatList(t testing.TB, broker string, r request) (a answer) {
	t.Helper()
	var listing struct {
		Brokers []struct{ Name string }
		Topics  []struct {
			Topic, Error string
			Partitions   []struct{ Leader int32 }
		}
	}
	checktest.NoError(t, json.Unmarshal([]byte(harness.Run(t, kcat(t, broker, "-L", "-J"))), &listing))
	if r.Call == listBrokers {
		for _, b := range listing.Brokers {
			a.Names = append(a.Names, b.Name)
		}
		return a
	}
	for _, topic := range listing.Topics {
		a.Names, a.Error = append(a.Names, topic.Topic), a.Error+topic.Error
		for _, p := range topic.Partitions {
			if topic.Topic == r.Topic {
				a.Leaders = append(a.Leaders, p.Leader)
			}
		}
	}
	return a
}
