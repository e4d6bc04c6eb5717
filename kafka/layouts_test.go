package kafka

import (
	"reflect"
	"testing"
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
		if r.maxBytes != maxRequestBytes {
			continue
		}
		for _, version := range versionsOf(r.key) {
			req := r.key.Request()
			populate(reflect.ValueOf(req).Elem())
			req.SetVersion(version)
			body := req.AppendTo(nil)
			if _, err := r.weigh(body, version); err != nil {
				t.Errorf("the layout of %s v%d does not fit: %v", r.key.Name(), version, err)
			}
			if _, err := r.weigh(body[:len(body)-1], version); err == nil {
				t.Errorf("the layout of %s v%d ends before the request does", r.key.Name(), version)
			}
		}
	}
}
