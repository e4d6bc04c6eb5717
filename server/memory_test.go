package server

import (
	"testing"

	"github.com/pico/pico/internal/checktest"
)

func TestPlanMemory(t *testing.T) {
	const mib = 1 << 20
	directory := checktest.Must(ChooseData("", "", ""))
	bucket := checktest.Must(ChooseData("", "s3://bucket", ""))
	for name, c := range map[string]struct {
		given   Memory
		machine int64
		data    Data
		// want is the MiB in all, for the log, for blocks, for keys, and spare.
		want [5]int64
	}{
		"an unknown machine":    {Memory{}, 0, directory, [5]int64{2048, 128, 64, 256, 384}},
		"a tiny container":      {Memory{}, 96 * mib, directory, [5]int64{256, 64, 32, 32, 0}},
		"a bucket":              {Memory{Total: 8192 * mib}, mib, bucket, [5]int64{8192, 128, 512, 1024, 1920}},
		"given caches":          {Memory{LogCache: 20 * mib, BlockCache: 10 * mib, KeyMap: mib}, 1024 * mib, bucket, [5]int64{1024, 20, 10, 1, 0}},
		"caches beyond default": {Memory{LogCache: 2000 * mib}, 512 * mib, directory, [5]int64{2229, 2000, 25, 25, 0}},
	} {
		m := checktest.Must(PlanMemory(c.given, c.machine, c.data))
		if got := [...]int64{m.Total / mib, m.LogCache / mib, m.BlockCache / mib, m.KeyMap / mib, m.Spare / mib}; got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if _, err := PlanMemory(Memory{Total: 512 * mib, BlockCache: 400 * mib}, 0, directory); err == nil {
		t.Error("a cache may leave too little of --memory")
	}
}

func TestTheCollectorsLimitHasRoomForEverySize(t *testing.T) {
	const mib = 1 << 20
	bucket := checktest.Must(ChooseData("", "s3://bucket", ""))
	sizes := []int64{0, mib, 60 * mib, 1024 * mib, 64 << 30}
	for _, total := range []int64{0, MinMemoryBytes, 2048 * mib, 200 << 30} {
		for i := range len(sizes) * len(sizes) * len(sizes) {
			given := Memory{Total: total, LogCache: sizes[i%5], BlockCache: sizes[i/5%5], KeyMap: sizes[i/25]}
			m, err := PlanMemory(given, 512*mib, bucket)
			if err != nil && total == 0 {
				t.Fatalf("%+v: %v", given, err)
			}
			if room := m.GoBytes() - m.LogCache - m.Spare - m.BlockCache - m.KeyMap - m.Layouts; err == nil && room < 30*mib {
				t.Errorf("%+v leaves %d MiB for requests", given, room/mib)
			}
		}
	}
}
