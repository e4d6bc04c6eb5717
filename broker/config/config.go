// Package config has Kafka's settings for topics, brokers and groups: their types, defaults and limits, and where each
// value comes from. It does no I/O, and imports no other part of Pico. It is Pico's own, and not a promised API.
package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxValueBytes keeps a stored value encodable in every version of the protocol.
const maxValueBytes = 32<<10 - 1

// ErrInvalid means that a config is unknown, or cannot have its value.
var ErrInvalid = errors.New("invalid config")

// Values maps the Kafka names of overridden settings to their values, as the values were given.
type Values map[string]string

// Source is where a value comes from, numbered as Kafka's protocol numbers it.
type Source int8

// The sources.
const (
	FromTopic   Source = 1
	FromNode    Source = 2
	FromCluster Source = 3
	FromFlag    Source = 4
	FromDefault Source = 5
	FromLogger  Source = 6
	FromGroup   Source = 8
)

// A Setting is one row of a table.
type Setting struct {
	Default string
	Kind
	// Broker names the broker setting from which this topic or group setting takes its default.
	Broker string
	// ReadOnly marks a broker setting that clients cannot alter. A flag may set it.
	ReadOnly bool
}

// A Table has settings by their names.
type Table map[string]Setting

// Check returns an error for the first value, in name order, that Kafka would reject.
func (t Table) Check(values Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		setting, known := t[name]
		switch {
		case !known:
			return fmt.Errorf("%w: unknown name %.100q", ErrInvalid, name)
		case setting.ReadOnly:
			return fmt.Errorf("%w: %s cannot be changed while Pico runs", ErrInvalid, name)
		case len(values[name]) > maxValueBytes:
			return fmt.Errorf("%w: %s is longer than %d bytes", ErrInvalid, name, maxValueBytes)
		}
		if _, err := setting.parse(strings.TrimSpace(values[name])); err != nil {
			return fmt.Errorf("%w: %s=%.100q: %w", ErrInvalid, name, values[name], err)
		}
	}
	return nil
}

// A Layer is the values from one source.
type Layer struct {
	Source Source
	Values Values
}

// A View is the settings of one topic, broker or group. Its values must have been checked.
type View struct {
	Table Table
	Own   Layer
	// Brokers has the broker-level values, in order of precedence.
	Brokers []Layer
}

// A Synonym is a value that a setting has, or would have if nothing overrode that value.
type Synonym struct {
	Name, Value string
	Source      Source
}

// Lookup returns a setting's value as it was given, and the value's source.
func (v View) Lookup(name string) (string, Source) {
	if value, set := v.Own.Values[name]; set {
		return strings.TrimSpace(value), v.Own.Source
	}
	setting := v.Table[name]
	for _, layer := range v.Brokers {
		if value, set := layer.Values[setting.Broker]; set {
			return strings.TrimSpace(value), layer.Source
		}
	}
	return setting.Default, FromDefault
}

// Text returns a setting's value as Kafka shows it.
func (v View) Text(name string) string {
	value, _ := v.Lookup(name)
	shown, _ := v.Table[name].parse(value)
	return shown
}

// Int returns the value of a setting that is a whole number.
func (v View) Int(name string) int64 {
	text, _ := v.Lookup(name)
	value, _ := strconv.ParseInt(text, 10, 64)
	return value
}

// Float returns the value of a setting that is a number.
func (v View) Float(name string) float64 {
	text, _ := v.Lookup(name)
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

// Synonyms lists a setting's values, in order of precedence.
func (v View) Synonyms(name string) (synonyms []Synonym) {
	if value, set := v.Own.Values[name]; set {
		if v.Own.Source == FromTopic {
			value = v.Text(name)
		}
		synonyms = append(synonyms, Synonym{name, value, v.Own.Source})
	}
	setting := v.Table[name]
	for _, layer := range v.Brokers {
		if value, set := layer.Values[setting.Broker]; set {
			synonyms = append(synonyms, Synonym{setting.Broker, value, layer.Source})
		}
	}
	if setting.Broker != "" && !unsetByDefault[setting.Broker] && v.Own.Source != FromCluster {
		synonyms = append(synonyms, Synonym{setting.Broker, setting.Default, FromDefault})
	}
	return synonyms
}

// Names lists the settings to show, in order. It includes a migration's settings only if they are set.
func (v View) Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Table)), func(name string) bool { return IsMigration(name) && v.Own.Values[name] == "" })
}

// Operation is what an [Edit] does, numbered as Kafka's protocol numbers it.
type Operation int8

// The operations. The last two are for lists.
const (
	Set Operation = iota
	Delete
	Append
	Subtract
)

// An Edit is a change to one setting.
type Edit struct {
	Name, Value string
	Operation   Operation
}

// Edit returns a copy of values with the edits applied. The caller must check the result.
func (t Table) Edit(values Values, edits []Edit) (Values, error) {
	edited := Values{}
	maps.Copy(edited, values)
	for _, e := range edits {
		switch e.Operation {
		case Set:
			edited[e.Name] = e.Value
		case Delete:
			delete(edited, e.Name)
		case Append, Subtract:
			if t[e.Name].Type != listType {
				return nil, fmt.Errorf("%w: %.100q is not a list", ErrInvalid, e.Name)
			}
			list, _ := View{Table: t, Own: Layer{Values: edited}}.Lookup(e.Name)
			edited[e.Name] = strings.Join(e.applyTo(itemsOf(list)), ",")
		}
	}
	return edited, nil
}

func (e Edit) applyTo(items []string) []string {
	if e.Operation == Append {
		return itemsOf(strings.Join(append(items, e.Value), ","))
	}
	unwanted := slices.Sorted(slices.Values(itemsOf(e.Value)))
	return slices.DeleteFunc(items, func(item string) bool {
		_, found := slices.BinarySearch(unwanted, item)
		return found
	})
}
