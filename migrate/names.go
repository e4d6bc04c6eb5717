package migrate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Names is a choice of topics or groups: a list of names, and of regular expressions that must
// match a whole name. The zero value chooses nothing.
type Names struct {
	items []nameItem
	// plain is the set of the items' texts, so that matching a name against a long list is one look-up.
	plain    map[string]bool
	patterns []*regexp.Regexp
	// unchecked is set on a default, which need not match anything.
	unchecked bool
}

// A nameItem is one entry of the list. Its pattern is nil if it is only a name.
type nameItem struct {
	text    string
	pattern *regexp.Regexp
}

var (
	// plainName has no character that is special in a regular expression but the dot, which is then only a dot.
	plainName    = regexp.MustCompile(`^[^\\+*?()|\[\]{}^$]*$`)
	leadingFlags = regexp.MustCompile(`^\(\?[imsU]+\)`)
	wholeGroup   = regexp.MustCompile(`^\^?\((?:\?:)?([^()]*)\)\$?$`)
)

// UnmarshalText adds a list's items, so a flag that is given twice has both lists.
func (n *Names) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	flags := leadingFlags.FindString(typed)
	typed = typed[len(flags):]
	if found := wholeGroup.FindStringSubmatch(typed); found != nil {
		typed = found[1]
	}
	if n.plain == nil {
		n.plain = map[string]bool{}
	}
	for _, text := range splitList(typed) {
		item := nameItem{text: text}
		if flags != "" || !plainName.MatchString(text) {
			if _, err := regexp.Compile(text); err != nil {
				return fmt.Errorf("%q is neither a name nor a regular expression, in which .* stands for any text: %w", text, err)
			}
			var err error
			if item.pattern, err = regexp.Compile(flags + `^(?:` + text + `)$`); err != nil {
				return err
			}
			n.patterns = append(n.patterns, item.pattern)
		}
		n.items, n.plain[text] = append(n.items, item), true
	}
	return nil
}

var innerComma = regexp.MustCompile(`\s*,\s*`)

// splitList splits at each comma, bar or newline that is not escaped or in brackets. Inside parentheses a comma means
// the same as a bar, as in Kafka's tools.
func splitList(typed string) (items []string) {
	add := func(item string) {
		if !strings.ContainsAny(item, `{[\`) {
			item = innerComma.ReplaceAllString(item, "|")
		}
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	from, depth, inClass := 0, 0, false
	for i := 0; i < len(typed); i++ {
		switch c := typed[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '(' || c == '{':
			depth++
		case c == ')' || c == '}':
			depth--
		case depth == 0 && (c == ',' || c == '|' || c == '\n'):
			add(typed[from:i])
			from = i + 1
		}
	}
	add(typed[from:])
	return items
}

// Or returns n if its flag was given, and else the flag's default, which need not match anything.
func (n Names) Or(fallback string) Names {
	if n.plain == nil {
		_ = n.UnmarshalText([]byte(fallback)) // it is a constant
		n.unchecked = true
	}
	return n
}

func (n Names) has(name string) bool {
	return n.plain[name] || slices.ContainsFunc(n.patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
}

// check returns an error that names each item that matches none of the names that exist.
func (n Names) check(flag, missing string, existing []string) error {
	if n.unchecked {
		return nil
	}
	existing = slices.Sorted(slices.Values(existing))
	var unmatched []string
	for _, item := range n.items {
		if _, found := slices.BinarySearch(existing, item.text); !found && (item.pattern == nil || !slices.ContainsFunc(existing, item.pattern.MatchString)) {
			unmatched = append(unmatched, fmt.Sprintf("%q", item.text))
		}
	}
	if len(unmatched) > 0 {
		return fmt.Errorf("%s has %s, and %s", flag, listFew(unmatched), missing)
	}
	return nil
}
