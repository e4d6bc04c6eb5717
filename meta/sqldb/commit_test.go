package sqldb

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

func TestWritesThatFollowEachOtherAllGoBetweenTwoLongOnes(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db, err := Open(t.Context(), "sqlite::memory:")
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		order := make(chan string, 100)
		write := func(queue chan *write, name string, takes time.Duration) {
			_ = db.writeIn(t.Context(), queue, func(*session) error {
				time.Sleep(takes)
				order <- name
				return nil
			})
		}
		for range 2 {
			go write(db.longWrites, "L", time.Second)
		}
		synctest.Wait()
		for range 5 {
			write(db.writes, "s", time.Millisecond)
			time.Sleep(followUp / 2)
		}
		var got string
		for range 7 {
			got += <-order
		}
		if got != "LsssssL" {
			t.Errorf("the order was %s", got)
		}
	})
}
