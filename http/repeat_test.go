package http_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// skip leaves a gap in a topic's offsets, up to next.
func (a *api) skip(name string, next int64) {
	a.store(name, core.Append{Batch: batch.Gap(next), KeepOffsets: true})
}

func TestAProducerThatStartsAgainInTheSameEpochIsRefused(t *testing.T) {
	const requests = 6
	a := start(t)
	a.do("PUT /t", "").want(201)
	for seq := range requests {
		a.do("POST /t?lines", fmt.Sprint("a\n", seq), producer(0, seq)...).want(200)
		a.do("POST /t?lines", "of\nanother").want(200)
		a.do("POST /t", strings.Repeat("x", 700<<10)).want(200)
		a.skip("t", int64(seq+1)*1e12)
	}
	check := func(a *api) {
		for seq := range requests {
			for _, other := range []string{"new", "a\nnew", "of\nanother", fmt.Sprint("a\n", (seq+1)%requests)} {
				a.do("POST /t?lines", other, producer(0, seq)...).wantError(409, "sequence_reused", "raise the epoch")
			}
			a.do("POST /t?lines", fmt.Sprint("a\n", seq), producer(0, seq, "Pico-Closed: true")...).wantError(409, "sequence_reused", "")
			a.do("POST /t?lines", fmt.Sprint("a\n", seq), producer(0, seq)...).want(200, "Pico-Duplicate: true")
		}
	}
	check(a)
	a = a.afterCrash()
	check(a)
	check(serve(t, a.node.Restart(), 1<<20))
}

func TestOtherRecordsDoNotPassForThoseThatAreGone(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(0, 0)...).want(200)
	a.do("POST /t", "b", producer(0, 1)...).want(200)
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200)
	for seq := range 2 {
		a.do("POST /t", "new", producer(0, seq)...).wantError(409, "sequence_too_old", "nothing was stored now").want(409, "Pico-Producer-Seq: 1")
	}
}

func TestARepeatIsFoundInATopicThatCompresses(t *testing.T) {
	a := start(t)
	spec := topic.Spec{Name: "t", Path: "/t", Partitions: 1, Configs: config.Values{config.CompressionType: "zstd", config.TimestampType: "LogAppendTime"}}
	if _, err := a.node.Broker.Topics().Create(t.Context(), auth.Trusted(), spec); err != nil {
		t.Fatal(err)
	}
	a.do("POST /t", "a", producer(0, 0)...).want(200)
	a.do("POST /t", "b", producer(0, 1)...).want(200)
	a = a.afterCrash()
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true")
	a.do("POST /t", "b", producer(0, 0)...).wantError(409, "sequence_reused", "")
}
