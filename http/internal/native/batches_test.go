package native

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// FuzzBatches gives each body to all three parsers.
func FuzzBatches(f *testing.F) {
	f.Add(inBinary([]batch.Record{{Key: []byte("k"), Value: []byte("v"), Headers: []batch.Header{{Key: "h"}}}, {}}))
	f.Add([]byte(`{"records":[{"key":"\ud83d\ude00","headers":{"a":null},"headers_b64":{"b":"AA=="},"body_b64":"AAE"},{"Body":null}]}`))
	f.Add([]byte(`{"records":[{"body":"\\\ud83d"}]}`))
	f.Add([]byte("\ufeffone\r\n\r\ntwo\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if err := errors.Join(checkBinary(t, body), checkJSON(t, body), checkLines(t, body)); err != nil && !errors.Is(err, web.ErrBadRequest) {
			t.Fatalf("a refusal that is not the client's fault: %v", err)
		}
	})
}

func inBinary(records []batch.Record) []byte {
	encoded := bytes.NewBuffer(be.AppendUint32([]byte{binaryVersion}, uint32(len(records))))
	out := bufio.NewWriter(encoded)
	for _, record := range records {
		writeBinary(out, record, true)
	}
	_ = out.Flush()
	return encoded.Bytes()
}

func checkBinary(t *testing.T, body []byte) error {
	records, err := binaryRecords(body)
	if err == nil && !bytes.Equal(inBinary(slices.Collect(records)), body) {
		t.Fatalf("the records are not what the body has: %v", slices.Collect(records))
	}
	return err
}

func checkJSON(t *testing.T, body []byte) error {
	text, err := web.CheckJSON(body)
	if err == nil {
		err = checkSurrogates(text)
	}
	if err != nil {
		return err
	}
	records, err := decodeBatch(text)
	if err != nil {
		return err
	}
	var want struct{ Records []struct{ Body *string } }
	got := slices.Collect(records)
	if err := json.Unmarshal(text, &want); err != nil || len(got) != len(want.Records) {
		t.Fatalf("%d records, where package json finds %d: %v", len(got), len(want.Records), err)
	}
	for i, record := range want.Records {
		if record.Body != nil && *record.Body != string(got[i].Value) {
			t.Fatalf("record %d is %q, want %q", i, got[i].Value, *record.Body)
		}
	}
	return nil
}

func checkLines(t *testing.T, body []byte) error {
	records, err := recordPerLine(body, nil)
	if err != nil {
		return err
	}
	rest := body
	for record := range records {
		_, after, found := bytes.Cut(rest, record.Value)
		if rest = after; !found || len(record.Value) == 0 || bytes.Contains(record.Value, []byte("\n")) {
			t.Fatalf("%q is not the next line", record.Value)
		}
	}
	return nil
}
