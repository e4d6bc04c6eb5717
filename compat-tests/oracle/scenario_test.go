package oracle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// A side is a scenario's run on one broker.
type side struct {
	testing.TB
	address    string
	isKafka    bool
	connection *connection
	// login, unless it is nil, is how each new connection begins. The administrator's is root.
	login, root sasl.Mechanism

	steps []step
	ids   symbols
	// differing names the difference that the steps now being taken are to show.
	differing string
}

// A step is an answer, or something that a scenario has noted.
type step struct {
	what, request string
	fields        map[string]string
	differing     string
}

// scenario runs a script on both brokers, and compares what they answer.
func scenario(t *testing.T, script func(*side)) {
	t.Parallel()
	alone(t, script)
}

// alone is a scenario that runs while no other does.
func alone(t *testing.T, script func(*side)) {
	startBrokers(t)
	compare(t, &side{TB: t, address: brokers.kafka, isKafka: true}, &side{TB: t, address: brokers.pico}, script)
}

func compare(t *testing.T, kafka, pico *side, script func(*side)) {
	defer compareSteps(t, kafka, pico) // even if the script gives up, as that may have a cause here
	for _, s := range []*side{kafka, pico} {
		defer s.hangUp()
		script(s)
	}
}

// atEachVersion is a scenario for each version of an API that Pico advertises.
func atEachVersion(t *testing.T, key kmsg.Key, script func(s *side, version int16)) {
	t.Parallel()
	startBrokers(t)
	for _, version := range versionsOf(t, key) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { scenario(t, func(s *side) { script(s, version) }) })
	}
}

// withEachSeed is a scenario for each seed. Both sides draw the same numbers.
func withEachSeed(t *testing.T, script func(s *side, random *rand.Rand)) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			scenario(t, func(s *side) { script(s, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func versionsOf(t testing.TB, key kmsg.Key) (versions []int16) {
	api := advertisement(key.Int16())
	if api == nil {
		t.Fatalf("Pico does not advertise %s", key.Name())
		return nil
	}
	for version := api.MinVersion; version <= api.MaxVersion; version++ {
		versions = append(versions, version)
	}
	return versions
}

// advertisement is Pico's, or nil.
func advertisement(key int16) *kmsg.ApiVersionsResponseApiKey {
	if i := slices.IndexFunc(brokers.advertised, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key }); i >= 0 {
		return &brokers.advertised[i]
	}
	return nil
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var notInNames = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// name is one that no other scenario uses, and is the same on both sides.
func (s *side) name(short string) string {
	return runName + "-" + notInNames.ReplaceAllString(strings.TrimPrefix(s.Name(), "Test"), "-") + "-" + short
}

// owns reports whether a name is from [side.name].
func (s *side) owns(name string) bool { return strings.HasPrefix(name, s.name("")) }

// note compares a value, such as the part of a listing that is the scenario's own.
func note[T any](s *side, what string, value T) {
	s.steps = append(s.steps, step{what: what + " at " + caller(), fields: flatten(s, what, value), differing: s.differing})
}

// differs takes steps that must show a difference that is named in differences.txt.
func (s *side) differs(name string, steps func()) {
	if _, listed := differences()[name]; !listed {
		s.Fatalf("differences.txt has no %q", name)
	}
	s.differing = name + " at " + caller()
	steps()
	s.differing = ""
}

// caller is the lines of the scenario that have led here.
func caller() string {
	var lines []string
	for depth := 2; ; depth++ {
		_, file, line, ok := runtime.Caller(depth)
		file = file[strings.LastIndex(file, "/")+1:]
		if !ok || file == "testing.go" {
			return strings.Join(lines, " < ")
		}
		if file != "scenario_test.go" && file != "ask_test.go" {
			lines = append(lines, fmt.Sprint(file, ":", line))
		}
	}
}

func compareSteps(t testing.TB, kafka, pico *side) {
	const mostShown = 5
	shown, seen := 0, map[string]bool{}
	for i := range min(len(kafka.steps), len(pico.steps)) {
		want := kafka.steps[i]
		unequal := unequalFields(want.fields, pico.steps[i].fields)
		switch {
		case want.differing != "":
			seen[want.differing] = seen[want.differing] || len(unequal) > 0
		case len(unequal) > 0 && shown < mostShown:
			shown++
			t.Errorf("step %d, %s\n%.1200s\n%s", i, want.what, want.request, strings.Join(unequal[:min(len(unequal), 12)], "\n"))
		}
	}
	for name, differed := range seen {
		if !differed {
			t.Errorf("the brokers agree, where they should show the difference %s", name)
		}
	}
	if len(kafka.steps) != len(pico.steps) || len(kafka.steps) == 0 {
		t.Errorf("the scenario took %d steps on Kafka and %d on Pico", len(kafka.steps), len(pico.steps))
	}
}

func unequalFields(kafka, pico map[string]string) (unequal []string) {
	both := maps.Clone(kafka)
	maps.Copy(both, pico)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if kafka[path] != pico[path] && !excused(path) {
			unequal = append(unequal, fmt.Sprintf("    %s: Kafka %.200s, Pico %.200s", path, orAbsent(kafka[path]), orAbsent(pico[path])))
		}
	}
	return unequal
}

func orAbsent(value string) string {
	if value == "" {
		return "absent"
	}
	return value
}
