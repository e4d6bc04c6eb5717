// Package properties turns a Kafka client's properties file, Java's or librdkafka's, into the
// options that make franz-go connect the same way. It reads that file and the files that it names, and imports no other
// part of Pico.
package properties

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/magiconair/properties"
	"github.com/twmb/franz-go/pkg/kgo"
)

// unescaped matches a librdkafka setting, in which a backslash is not an escape.
var unescaped = regexp.MustCompile(`(?im)^\s*(sasl\.(username|password)|ssl\.(ca|key|certificate)\.location)\b.*`)

// settings maps names, in lower case, to values.
type settings map[string]string

// Read returns the options for a file's TLS and SASL settings, and ignores the rest. No error quotes a secret.
func Read(path string) ([]kgo.Opt, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	s, err := parse(data)
	var options []kgo.Opt
	if err == nil {
		options, err = s.options()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return options, nil
}

func parse(data []byte) (settings, error) {
	if bytes.ContainsRune(data, 0) {
		return nil, errors.New("it is not a properties file in UTF-8")
	}
	data = bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
	data = unescaped.ReplaceAllFunc(data, func(line []byte) []byte { return bytes.ReplaceAll(line, []byte(`\`), []byte(`\\`)) })
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(append(data, '\n'))
	if err != nil {
		return nil, err
	}
	s := settings{}
	for _, name := range parsed.Keys() {
		value, _ := parsed.Get(name)
		s[strings.ToLower(name)] = strings.TrimSpace(value)
	}
	return s, nil
}

// first looks up a setting that has several names.
func (s settings) first(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, s[name])
	}
	return value
}

func (s settings) options() (options []kgo.Opt, _ error) {
	protocol := strings.ToUpper(s["security.protocol"])
	switch protocol {
	case "":
		for name := range s {
			if strings.HasPrefix(name, "ssl.") || strings.HasPrefix(name, "sasl.") {
				return nil, errors.New("it has settings of TLS or SASL, and no security.protocol to turn them on")
			}
		}
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	default:
		return nil, fmt.Errorf("security.protocol is %q, and must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
	if strings.HasSuffix(protocol, "SSL") {
		d, err := s.tls()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.Dialer(d.dial))
	}
	if strings.HasPrefix(protocol, "SASL") {
		mechanism, err := s.sasl()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	}
	return options, nil
}
