package lastwrite

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

func TestASorterAgreesWithAMap(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	for seed := range propertytest.Seeds(40) {
		random, last := rand.New(rand.NewPCG(seed, 0)), map[string]string{}
		s := Sorter{MemoryBytes: 1 << random.IntN(16)}
		for range random.IntN(600) {
			key, value := fmt.Sprint(random.IntN(200)), strings.Repeat(fmt.Sprint(random.Int()), random.IntN(3))
			last[key] = value
			checktest.NoError(t, s.Put([]byte(key), []byte(value)))
		}
		var got, want []string
		for pair, err := range s.Sorted() {
			checktest.NoError(t, err)
			got = append(got, fmt.Sprintf("%s=%s", pair.Key, pair.Value))
		}
		for _, key := range slices.Sorted(maps.Keys(last)) {
			want = append(want, key+"="+last[key])
		}
		checktest.Equal(t, fmt.Sprint("the pairs of seed ", seed), got, want)
		s.Close()
	}
	checktest.Equal(t, "the files that are left", len(checktest.Must(os.ReadDir(folder))), 0)
}
