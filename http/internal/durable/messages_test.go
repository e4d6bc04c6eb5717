package durable

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{` [1 , "a,]" ,[2], {"b":null}] `, `{"a":[]}`, "\ufeff[]", `[1,]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		records, err := messages(body, "application/json")
		if err != nil || len(body) == 0 {
			return
		}
		text, _ := web.CheckJSON(body)
		var want []json.RawMessage
		if json.Unmarshal(text, &want) != nil || want == nil {
			want = []json.RawMessage{bytes.Trim(text, jsonSpace)}
		}
		if got := slices.Collect(records); !slices.EqualFunc(got, want, func(r batch.Record, raw json.RawMessage) bool { return bytes.Equal(r.Value, raw) }) {
			t.Fatalf("got %v, want %q", got, want)
		}
	})
}
