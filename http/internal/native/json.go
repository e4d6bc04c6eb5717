package native

import (
	"bufio"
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

	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// writeJSON writes a record as it encodes it. Package json would buffer the whole record, which escapes can make six
// times larger, and cannot repeat a header's name.
func writeJSON(w *bufio.Writer, record batch.Record) {
	web.Put(w, `{"seq":`)
	writeNumber(w, record.Offset)
	web.Put(w, `,"timestamp":`)
	writeNumber(w, record.Timestamp)
	writeField(w, "key", record.Key)
	web.Put(w, `,"headers":`)
	if skipped := writeHeaders(w, record.Headers, true); skipped {
		web.Put(w, `,"headers_b64":`)
		writeHeaders(w, record.Headers, false)
	}
	writeField(w, "body", record.Value)
	web.Put(w, "}")
}

func writeNumber(w *bufio.Writer, number int64) {
	_, _ = w.Write(strconv.AppendInt(w.AvailableBuffer(), number, 10))
}

func writeField(w *bufio.Writer, name string, value []byte) {
	text := utf8.Valid(value)
	web.Put(w, `,"`)
	web.Put(w, name)
	if !text {
		web.Put(w, "_b64")
	}
	web.Put(w, `":`)
	writeValue(w, value, text)
}

// writeHeaders writes only the headers whose values are UTF-8 if text is set, and otherwise only the rest.
func writeHeaders(w *bufio.Writer, headers []batch.Header, text bool) (skipped bool) {
	web.Put(w, "{")
	separator := ""
	for _, header := range headers {
		if utf8.Valid(header.Value) != text {
			skipped = true
			continue
		}
		web.Put(w, separator)
		web.WriteJSONString(w, []byte(strings.ToValidUTF8(header.Key, "\ufffd")))
		web.Put(w, ":")
		writeValue(w, header.Value, text)
		separator = ","
	}
	web.Put(w, "}")
	return skipped
}

func writeValue(w *bufio.Writer, value []byte, text bool) {
	switch {
	case value == nil:
		web.Put(w, "null")
	case text:
		web.WriteJSONString(w, value)
	default:
		web.Put(w, `"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(value)
		_ = encoder.Close()
		web.Put(w, `"`)
	}
}

// jsonCost is the memory that decoding takes, as a multiple of the body's size: the decoder's buffer, one record, and
// the binary form, which is never longer than its JSON.
const jsonCost = 3

// jsonRecords decodes a batch once, into the binary form.
func jsonRecords(ctx context.Context, body *web.Body) (iter.Seq[batch.Record], error) {
	text, err := web.CheckJSON(body.Data)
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
	encoded := bytes.NewBuffer(append(make([]byte, 0, len(text)), binaryVersion, 0, 0, 0, 0)) // the count is filled in last
	out, count, fits := bufio.NewWriterSize(encoded, 256), uint32(0), shape("{", "records", "[")
	for ; fits && in.More(); count++ {
		record, err := decodeRecord(in)
		if err != nil {
			return nil, web.BadRequest("record %d, counting from 0, is wrong at %s: %w", count, web.Place(text, in.InputOffset()), err)
		}
		writeBinary(out, record, true)
	}
	if !fits || !shape("]", "}") {
		return nil, web.BadRequest(`at %s: a batch must be {"records":[...]}, with nothing else`, web.Place(text, in.InputOffset()))
	}
	_ = out.Flush() // a write to a buffer cannot fail
	be.PutUint32(encoded.Bytes()[1:], count)
	return binaryRecords(encoded.Bytes())
}

func decodeRecord(in *json.Decoder) (record batch.Record, _ error) {
	seen := map[string]bool{}
	err := eachMember(in, "it", func(typed string) (err error) {
		name, encoded := strings.CutSuffix(strings.ToLower(typed), "_b64")
		if seen[name] && name != "headers" {
			return fmt.Errorf("it has more than one %s", name)
		}
		seen[name] = true
		switch name {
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

// eachMember calls visit for each member of an object, in order, and visit must decode the member's value. A null
// counts as an empty object. The syntax must have been checked.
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

// checkSurrogates rejects an escape that is half a surrogate pair, which package json would silently turn into a
// replacement character. The syntax must have been checked.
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
		if skip < 0 {
			return nil
		}
		at += skip
		if unit := escaped(at); utf16.IsSurrogate(unit) {
			if utf16.DecodeRune(unit, escaped(at+6)) == utf8.RuneError {
				return web.BadRequest("at %s: half a surrogate pair is not text; send such bytes as base64", web.Place(text, int64(at)))
			}
			at += 6
		}
	}
}
