package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/pico/pico/broker/auth"
)

var (
	// The parser quotes a value that it cannot read, and may then suggest a name.
	quotedValue = regexp.MustCompile(`(, did you mean .*)|"(?:[^"\\]|\\.)*"`)
	// The parser does not quote an unexpected argument.
	strayArgument = regexp.MustCompile(`(?s)^unexpected argument .*?(, did you mean .*)?$`)
	unknownFlag   = regexp.MustCompile(`(?s)^unknown flag (.*?)(, did you mean .*)?$`)
	flagName      = regexp.MustCompile(`^--?[a-z][a-z-]{0,40}$|^--?[a-zA-Z0-9]$|^--http2$`)
)

// withoutValues removes what the user typed from the parser's error. Any value could be a misplaced password, and the
// error may end up in a log that many people can read.
func withoutValues(err error, args []string) error {
	message := err.Error()
	if stray := strayArgument.FindStringSubmatch(message); stray != nil {
		return errors.New("unexpected argument" + placeOfStray(err, args) + stray[1])
	}
	if unknown := unknownFlag.FindStringSubmatch(message); unknown != nil && !flagName.MatchString(unknown[1]) {
		return errors.New("unknown flag" + placeOfStray(err, args) + unknown[2])
	}
	if strings.HasPrefix(message, "expected ") { // it lists commands or arguments, and no value
		return err
	}
	typed := slices.Clone(args)
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PICO_") {
			typed = append(typed, value)
		}
	}
	message = quotedValue.ReplaceAllStringFunc(message, func(quoted string) string {
		value, err := strconv.Unquote(quoted)
		if err != nil || value == "" || !slices.ContainsFunc(typed, func(text string) bool { return strings.Contains(text, value) }) {
			return quoted
		}
		return `"..."`
	})
	return errors.New(strings.Replace(message, `"..." is `, "the value is ", 1))
}

// placeOfStray returns the position of the argument that the parser's error is about.
func placeOfStray(err error, args []string) string {
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && len(parse.Context.Path) > 0 {
		if left := len(parse.Context.Path[len(parse.Context.Path)-1].Remainder()); left > 0 && left <= len(args) {
			return fmt.Sprintf(" at position %d", len(args)-left+1)
		}
	}
	return ""
}

// hideSecrets removes secrets from a log attribute, which may quote a client's request.
func hideSecrets(_ []string, attribute slog.Attr) slog.Attr {
	if _, isError := attribute.Value.Any().(error); isError || attribute.Value.Kind() == slog.KindString {
		attribute.Value = slog.StringValue(auth.WithoutSecrets(attribute.Value.String()))
	}
	return attribute
}

// keepOutputPrivate is called before printing a secret. If standard output is a file, which a shell usually creates
// readable by everyone, it makes the file readable only by its owner.
func (p Process) keepOutputPrivate() {
	const groupAndOthers fs.FileMode = 0o077
	file, isFile := p.Stdout.(*os.File)
	if !isFile {
		return
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Mode()&groupAndOthers != 0 {
		if err := file.Chmod(info.Mode() &^ groupAndOthers); err != nil {
			p.say("pico: other users can read the file that gets the token: %v", err)
		}
	}
}
