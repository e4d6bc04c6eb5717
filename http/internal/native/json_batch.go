package native

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

// jsonCost is the memory that decoding takes, in bodies: the decoder's buffer, one
// record, and the binary form, which is never longer than its JSON.
const jsonCost = 3

// jsonRecords decodes a batch once, into the binary form.
func jsonRecords(ctx context.Context, body *streams.Body) (iter.Seq[batch.Record], error) {
	text, err := streams.CheckJSON(body.Data)
	if err == nil {
		err = checkSurrogates(text)
	}
	if err == nil {
		err = body.Reserve(ctx, jsonCost*int64(len(text)))
	}
	if err != nil {
		return nil, err
	}
	return decodeBatch(text)
}

// decodeBatch takes text whose syntax and surrogates have been checked.
func decodeBatch(text []byte) (iter.Seq[batch.Record], error) {
	in := json.NewDecoder(bytes.NewReader(text))
	shape := func(tokens ...string) bool {
		for _, want := range tokens {
			if got, _ := in.Token(); !strings.EqualFold(fmt.Sprint(got), want) {
				return false
			}
		}
		return true
	}
	out, count, fits := append(make([]byte, 0, len(text)), binaryVersion, 0, 0, 0, 0), uint32(0), shape("{", "records", "[")
	for ; fits && in.More(); count++ {
		record, err := decodeRecord(in)
		if err != nil {
			return nil, streams.BadRequest("record %d, counting from 0, is wrong at %s: %w", count, streams.Place(text, in.InputOffset()), err)
		}
		out = appendBinary(out, record)
	}
	if !fits || !shape("]", "}") {
		return nil, streams.BadRequest(`at %s: a batch must be {"records":[...]}, with nothing else`, streams.Place(text, in.InputOffset()))
	}
	be.PutUint32(out[1:], count)
	return binaryRecords(out)
}

func decodeRecord(in *json.Decoder) (record batch.Record, _ error) {
	seen := map[string]bool{}
	err := eachMember(in, "it", func(typed string) (err error) {
		name, encoded := strings.CutSuffix(strings.ToLower(typed), "_b64")
		if seen[name] && name != "headers" {
			return fmt.Errorf("it has more than one %s", name)
		}
		switch seen[name] = true; name {
		case "key":
			record.Key, err = decodeBytes(in, typed, encoded)
		case "body":
			record.Value, err = decodeBytes(in, typed, encoded)
		case "headers":
			err = eachMember(in, typed, func(header string) error {
				if len(record.Headers) == maxRecordHeaders {
					return fmt.Errorf("it has more than %d headers", maxRecordHeaders)
				}
				value, err := decodeBytes(in, fmt.Sprintf("the header %.100q", header), encoded)
				record.Headers = append(record.Headers, batch.Header{Key: header, Value: value})
				return err
			})
		default:
			err = fmt.Errorf("%.100q is not key, headers or body, with or without _b64", typed)
		}
		return err
	})
	if err == nil && !seen["body"] {
		err = errors.New("it has no body; for a tombstone, give null")
	}
	return record, err
}

// eachMember has visit decode the value of each member of an object, in order, and
// takes null for an empty one. The syntax has been checked.
func eachMember(in *json.Decoder, what string, visit func(name string) error) error {
	switch opening, _ := in.Token(); opening {
	case nil:
		return nil
	case json.Delim('{'):
	default:
		return fmt.Errorf("%s must be an object", what)
	}
	for in.More() {
		name, _ := in.Token()
		if err := visit(name.(string)); err != nil {
			return err
		}
	}
	_, err := in.Token()
	return err
}

func decodeBytes(in *json.Decoder, what string, encoded bool) ([]byte, error) {
	var text *string
	switch err := in.Decode(&text); {
	case err != nil:
		return nil, fmt.Errorf("%s must be a string or null", what)
	case text == nil:
		return nil, nil
	case !encoded:
		return []byte(*text), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*text, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf("%s is not standard base64: %w", what, err)
	}
	return data, nil
}

// checkSurrogates refuses an escape that is half a pair, for which package json
// would give a replacement character. The syntax has been checked.
func checkSurrogates(text []byte) error {
	escaped := func(at int) rune {
		if !bytes.HasPrefix(text[at:], []byte(`\u`)) {
			return 0
		}
		unit, _ := strconv.ParseUint(string(text[at+2:at+6]), 16, 16)
		return rune(unit)
	}
	for at := 0; ; at += 2 {
		skip := bytes.IndexByte(text[at:], '\\')
		if at += skip; skip < 0 {
			return nil
		}
		if unit := escaped(at); utf16.IsSurrogate(unit) {
			if utf16.DecodeRune(unit, escaped(at+6)) == utf8.RuneError {
				return streams.BadRequest("at %s: half a surrogate pair is not text; send such bytes as base64", streams.Place(text, int64(at)))
			}
			at += 6
		}
	}
}
