//go:build linux

package benchmark

import (
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// soak compares the most that each gauge reads in the last third with that in the middle one.
func (c *comparison) soak(b *testing.B) {
	const perSecond, partitions, samples = 10 * mebibyte / recordBytes, 200, 180
	c.once(b, []side{noUpkeep, pico}, func(t turn) {
		minutes, flags := 30, []string{"--default-retention=3m"}
		if t.side == noUpkeep {
			minutes, flags = 3, []string{"--upkeep-interval=8760h"}
		}
		folder, records := t.TempDir(), scaled(minutes*60*perSecond*recordBytes)
		on := picoTarget(t.B, harness.Directory(folder), folder, partitions, flags...)
		latencies := make(chan []float64, 1)
		go func() {
			defer close(latencies)
			latencies <- on.paceUnread(records, time.Second/perSecond)
		}()
		gauges := map[measure][]float64{}
		for range samples {
			time.Sleep(time.Duration(records) * (time.Second / perSecond) / samples)
			usage := on.node.Usage()
			for m, value := range map[measure]float64{
				soakStore: sizeOf(folder), soakDatabase: sizeOf(filepath.Dir(on.node.Database)),
				soakMemory: float64(usage.ResidentBytes) / mebibyte, soakFiles: float64(usage.OpenFiles),
			} {
				gauges[m] = append(gauges[m], value)
			}
		}
		t.report(soakTail, percentile(<-latencies, 0.99))
		for m, values := range gauges {
			if t.side == pico {
				t.report(m, slices.Max(values[2*samples/3:]))
				c.results.add(m, earlier, slices.Max(values[samples/3:2*samples/3]))
			}
		}
	})
}

// sizeOf is the MiB of a folder's files, of which some may go meanwhile.
func sizeOf(folder string) (size float64) {
	_ = filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			size += float64(info.Size()) / mebibyte
		}
		return nil
	})
	return size
}

// metadata measures what the database gains for each GiB, once upkeep is at rest. The
// larger run has enough extents to be folded.
func (c *comparison) metadata(b *testing.B) {
	for partitions, gibibytes := range map[int]int{12: 17, 1000: 4} {
		b.Run(strconv.Itoa(partitions), func(b *testing.B) {
			c.once(b, []side{pico}, func(t turn) { t.weighMetadata(partitions, scaled(gibibytes*gibibyte)) })
		})
	}
}

func (t turn) weighMetadata(partitions, records int) {
	on := t.target(partitions)
	_, empty := weighDatabase(t.B, on.node)
	on.produce(noise(), records)
	finishUpkeep(on.node)
	rows, bytes := weighDatabase(t.B, on.node)
	stored := float64(records) * recordBytes / gibibyte
	t.report(metadataRows(partitions), rows/stored)
	t.report(metadataSize(partitions), (bytes-empty)/1024/stored)
}

// weighDatabase counts the rows of extents and objects, and the bytes of all the pages in use.
func weighDatabase(t testing.TB, node *harness.Node) (rows, bytes float64) {
	db, err := sql.Open("sqlite", "file:"+node.Database+"?mode=ro")
	checktest.NoError(t, err)
	defer db.Close()
	checktest.NoError(t, db.QueryRow(`
		SELECT (SELECT count(*) FROM extents) + (SELECT count(*) FROM objects), (page_count - freelist_count) * page_size
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&rows, &bytes))
	return rows, bytes
}
