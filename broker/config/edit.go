package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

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

// Edit returns new values, which have yet to be checked.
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
