package consumer

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// maxPatternSteps bounds a compiled pattern. Repeats let a short one ask for millions.
const maxPatternSteps = 50_000

// Matcher returns a test of whether all of a name matches a pattern, in RE2's syntax.
func Matcher(pattern string) (func(name string) bool, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil && steps(parsed) > maxPatternSteps {
		return nil, fmt.Errorf("%w: it is too large", ErrInvalidPattern)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidPattern, err)
	}
	// Anchors around the text would be swallowed by a \Q that has no \E.
	compiled.Longest()
	return func(name string) bool {
		match := compiled.FindStringIndex(name)
		return match != nil && match[1]-match[0] == len(name)
	}, nil
}

func steps(re *syntax.Regexp) int {
	total := 1
	if re.Op == syntax.OpLiteral {
		total = len(re.Rune)
	}
	for _, sub := range re.Sub {
		total += steps(sub)
	}
	return total * max(re.Min, re.Max, 1)
}
