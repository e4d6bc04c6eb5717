package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Type is the type of a setting's values, numbered as in Kafka's protocol.
type Type int8

const (
	booleanType Type = 1
	stringType  Type = 2
	intType     Type = 3
	shortType   Type = 4
	longType    Type = 5
	doubleType  Type = 6
	listType    Type = 7
)

// Kind is the values that a setting can have.
type Kind struct {
	Type Type
	// parse returns a value as Kafka shows it, or an error that says what the value must be.
	parse func(value string) (shown string, _ error)
}

const forever = "9223372036854775807"

var (
	text    = Kind{stringType, func(value string) (string, error) { return value, nil }}
	boolean = Kind{booleanType, func(value string) (string, error) { return oneOf("true", "false").parse(strings.ToLower(value)) }}
	anyList = listOf(text)
	ratio   = number(0, 1)
)

func intFrom(least int64) Kind { return whole(intType, least, math.MaxInt32) }

func longFrom(least int64) Kind { return whole(longType, least, math.MaxInt64) }

func whole(t Type, least, most int64) Kind {
	return Kind{t, func(value string) (string, error) {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("it must be a whole number from %d to %d", least, most)
		}
		return strconv.FormatInt(n, 10), nil
	}}
}

func (k Kind) except(rejected string) Kind {
	return Kind{k.Type, func(value string) (string, error) {
		shown, err := k.parse(value)
		if shown == rejected {
			return "", fmt.Errorf("it cannot be %s", rejected)
		}
		return shown, err
	}}
}

func number(least, most float64) Kind {
	return Kind{doubleType, func(value string) (string, error) {
		n, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(n) || n < least || n > most {
			return "", fmt.Errorf("it must be a number from %g to %g", least, most)
		}
		shown := strings.Replace(strconv.FormatFloat(n, 'G', -1, 64), "E+", "E", 1)
		if !strings.ContainsAny(shown, ".E") {
			shown += ".0"
		}
		return shown, nil
	}}
}

func stringWhere(valid func(string) bool, description string) Kind {
	return Kind{stringType, func(value string) (string, error) {
		if !valid(value) {
			return "", errors.New("it must be " + description)
		}
		return value, nil
	}}
}

func oneOf(choices ...string) Kind {
	return stringWhere(func(value string) bool { return slices.Contains(choices, value) }, "one of "+strings.Join(choices, ", "))
}

func matching(pattern, description string) Kind {
	// The pattern is compiled on first use, as a repeat such as {1,255} takes much memory and most nodes never need it.
	form := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("^(" + pattern + ")$") })
	return stringWhere(func(value string) bool { return form().MatchString(value) }, description)
}

func listOf(item Kind) Kind {
	return Kind{listType, func(value string) (string, error) {
		items := itemsOf(value)
		for _, each := range items {
			if _, err := item.parse(each); err != nil {
				return "", err
			}
		}
		return strings.Join(items, ","), nil
	}}
}

// distinctNames is stricter than other lists, which let an item repeat.
var distinctNames = Kind{listType, func(value string) (string, error) {
	items := itemsOf(value)
	if slices.Contains(items, "") || len(items) > 0 && len(items) <= strings.Count(value, ",") {
		return "", errors.New("no item can be empty or repeated")
	}
	return strings.Join(items, ","), nil
}}

// itemsOf splits a list, and drops repeated items.
func itemsOf(list string) (items []string) {
	if strings.TrimSpace(list) == "" {
		return nil
	}
	seen := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if !seen[item] {
			items, seen[item] = append(items, item), true
		}
	}
	return items
}
