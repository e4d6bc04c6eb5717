package db

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

func TestWritesThatFollowEachOtherAllGoBetweenTwoLongOnes(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db, err := Open(t.Context(), "sqlite::memory:", Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		order := make(chan string, 100)
		submit := func(queue chan *write, name string, takes time.Duration) {
			_ = db.writer.submit(t.Context(), queue, &write{work: func(*Session) {
				time.Sleep(takes)
				order <- name
			}})
		}
		for range 2 {
			go submit(db.writer.long, "L", time.Second)
		}
		synctest.Wait()
		for range 5 {
			submit(db.writer.short, "s", time.Millisecond)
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
