package native

import (
	"bufio"
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pico/pico/internal/batch"
)

func TestAnyBytesSurviveJSON(t *testing.T) {
	pieces := []string{"é", "語", "😀", "\u2028", "\ufffd", "\xff", "\xed\xa0\x80"}
	for c := range 128 {
		pieces = append(pieces, string(rune(c)))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		value := []byte{}
		for range random.IntN(40) {
			value = append(value, pieces[random.IntN(len(pieces))]...)
		}
		var encoded bytes.Buffer
		w := bufio.NewWriterSize(&encoded, 16)
		writeJSON(w, batch.Record{Value: value, Headers: []batch.Header{{Key: string(value), Value: []byte("v")}}})
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		var got struct {
			Body    string
			Base64  []byte `json:"body_b64"`
			Headers map[string]string
		}
		err := json.Unmarshal(encoded.Bytes(), &got)
		if err != nil || got.Body+string(got.Base64) != string(value) || got.Headers[strings.ToValidUTF8(string(value), "\ufffd")] != "v" {
			t.Fatalf("%q became %s (%v)", value, &encoded, err)
		}
	}
}
