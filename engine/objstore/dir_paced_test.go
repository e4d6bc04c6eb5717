package objstore

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/bubbletest"
)

func TestPacedCallsLeaveTheDiskIdleAfterEachStep(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		disk, began := vfstest.NewDisk(), time.Now()
		var steps []time.Duration
		disk.SetHook(func(op vfstest.Op, _ string) error {
			if op == vfstest.Write || op == vfstest.Read || op == vfstest.Remove {
				steps = append(steps, time.Since(began)/time.Second)
				time.Sleep(time.Second)
			}
			return nil
		})
		store, ctx, data := onDisk(disk), pace.New().Into(t.Context()), make([]byte, 2*stepBytes+100)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		if err := store.Put(ctx, "data/a", [][]byte{data[:7], data[7:stepBytes], nil, data[stepBytes:]}); err != nil {
			t.Fatal(err)
		}
		if read, err := store.Get(ctx, "data/a", 3, int64(len(data))-3); err != nil || !bytes.Equal(read, data[3:]) {
			t.Fatalf("read %d other bytes: %v", len(read), err)
		}
		if err := store.Delete(ctx, []string{"data/b", "data/a"}); err != nil {
			t.Fatal(err)
		}
		wantFolder(t, store, "data")
		if want := []time.Duration{0, 2, 4, 6, 8, 10, 12, 14}; !slices.Equal(steps, want) {
			t.Errorf("the steps began at seconds %d, want %d", steps, want)
		}
	})
}
