package oracle

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// symbols numbers the ids that a broker has made up, as they first appear.
type symbols map[string]int

var (
	// Fields of these names hold such ids.
	idFields = []string{"TopicID", "ProducerID", "SessionID", "MemberID", "LeaderID", "ClusterID"}
	// These hold addresses and paths.
	placeFields = []string{"Host", "Port", "Dir"}
	// These tell an element of a list from the others.
	keyFields = []string{"ApiKey", "ResourceType", "ResourceName", "Name", "Key", "Group", "TransactionalID", "Topic", "TopicID", "Partition", "Offset"}
)

// A flattener turns a value into its leaves, by their paths.
type flattener struct {
	s      *side
	fields map[string]string
	// masked hides new ids, so that sorting by its output numbers none.
	masked bool
}

func flatten[T any](s *side, path string, value T) map[string]string {
	f := flattener{s: s, fields: map[string]string{}}
	f.add(path, "", reflect.ValueOf(value))
	return f.fields
}

func (f flattener) add(path, field string, v reflect.Value) {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		f.fields[path] = "null"
	case kind == reflect.Pointer:
		f.add(path, field, v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				f.add(path+"."+field.Name, field.Name, v.Field(i))
			}
		}
	case field == "RecordBatches":
		f.add(path, "", reflect.ValueOf(decodeBatches(f.s, v.Bytes())))
	case v.Type() == reflect.TypeFor[[]kmsg.FetchResponseTopic]():
		f.addList(path, reflect.ValueOf(joinTopics(v.Interface().([]kmsg.FetchResponseTopic))))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		f.addList(path, v)
	default:
		f.fields[path] = f.leaf(field, v)
	}
}

// joinTopics undoes the order of a Fetch's partitions, by which a topic may come in pieces.
func joinTopics(pieces []kmsg.FetchResponseTopic) (topics []kmsg.FetchResponseTopic) {
	for _, piece := range pieces {
		i := slices.IndexFunc(topics, func(t kmsg.FetchResponseTopic) bool { return t.Topic == piece.Topic && t.TopicID == piece.TopicID })
		if i < 0 {
			topics = append(topics, piece)
		} else {
			topics[i].Partitions = slices.Concat(topics[i].Partitions, piece.Partitions)
		}
	}
	return topics
}

func (f flattener) addList(path string, list reflect.Value) {
	type element struct {
		key, text string
		value     reflect.Value
	}
	elements := make([]element, list.Len())
	for i := range elements {
		masked := flattener{s: f.s, fields: map[string]string{}, masked: true}
		masked.add("", "", list.Index(i))
		var keys []string
		for _, name := range keyFields {
			if key := masked.fields["."+name]; key != "" && key != "null" && key != `""` && (name != "TopicID" || keys == nil) {
				keys = append(keys, strings.Trim(key, `"`))
			}
		}
		for path := range masked.fields {
			if strings.HasSuffix(path, "Message") {
				delete(masked.fields, path)
			}
		}
		elements[i] = element{strings.Join(keys, " "), fmt.Sprint(masked.fields), list.Index(i)}
	}
	slices.SortStableFunc(elements, func(a, b element) int { return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.text, b.text)) })
	f.fields[path] = "a list"
	repeats := map[string]int{}
	for _, e := range elements {
		if repeats[e.key]++; repeats[e.key] > 1 {
			e.key += fmt.Sprint("#", repeats[e.key])
		}
		f.add(path+"["+e.key+"]", "", e.value)
	}
}

func (f flattener) leaf(field string, v reflect.Value) string {
	switch kind := v.Kind(); {
	case v.IsZero() && kind != reflect.String && field != "ProducerID", v.CanInt() && v.Int() < 0:
	case kind == reflect.String && (v.Len() == 0 || strings.HasPrefix(v.String(), "chosen-")):
		return fmt.Sprintf("%q", v) // a scenario's own member ids begin so
	case slices.Contains(placeFields, field):
		return "a place"
	case slices.Contains(idFields, field):
		return f.symbol(fmt.Sprint(v))
	case kind == reflect.Int64 && v.Int() >= began.UnixMilli() && v.Int() <= time.Now().UnixMilli():
		return "now"
	case kind == reflect.String:
		return fmt.Sprintf("%q", strings.ReplaceAll(v.String(), f.s.name(""), "~"))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return fmt.Sprintf("%q", v)
	case kind == reflect.Slice:
		items := make([]string, v.Len())
		for i := range items {
			items[i] = f.leaf(field, v.Index(i))
		}
		return fmt.Sprint(slices.Sorted(slices.Values(items)))
	}
	if v.Kind() == reflect.Array {
		return "none"
	}
	return fmt.Sprint(v)
}

func (f flattener) symbol(id string) string {
	if f.masked && f.s.ids[id] == 0 {
		return "a new id"
	}
	if f.s.ids == nil {
		f.s.ids = symbols{}
	}
	if f.s.ids[id] == 0 {
		f.s.ids[id] = len(f.s.ids) + 1
	}
	return fmt.Sprint("id ", f.s.ids[id])
}
