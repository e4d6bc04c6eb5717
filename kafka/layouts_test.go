package kafka

import (
	"reflect"
	"testing"

	"github.com/pico/pico/kafka/internal/wire"
)

// populate gives every list two elements, and every text a value.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.String:
		v.SetString("text")
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		populate(v.Index(0))
		populate(v.Index(1))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				populate(value)
			}
		}
	}
}

// A layout that strayed from its request would miscount, and either refuse it or let it take too much memory.
func TestEachLayoutSpansItsRequestExactly(t *testing.T) {
	for _, r := range routes() {
		if r.Layout == nil {
			continue
		}
		for _, version := range versionsOf(r.Key) {
			req := r.Key.Request()
			populate(reflect.ValueOf(req).Elem())
			req.SetVersion(version)
			body := req.AppendTo(nil)
			if _, err := new(wire.Scanner).Weigh(r.Layout, req, body); err != nil {
				t.Errorf("the layout of %s v%d does not fit: %v", r.Key.Name(), version, err)
			}
			if _, err := new(wire.Scanner).Weigh(r.Layout, req, body[:len(body)-1]); err == nil {
				t.Errorf("the layout of %s v%d ends before the request does", r.Key.Name(), version)
			}
		}
	}
}
