package properties

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var (
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))`)
	escaped    = regexp.MustCompile(`\\(.)`)
)

func (s settings) sasl() (sasl.Mechanism, error) {
	jaas := map[string]string{}
	for _, found := range jaasOption.FindAllStringSubmatch(s["sasl.jaas.config"], -1) {
		jaas[strings.ToLower(found[1])] = escaped.ReplaceAllString(cmp.Or(found[2:]...), "$1")
	}
	user, password := cmp.Or(s["sasl.username"], jaas["username"]), cmp.Or(s["sasl.password"], jaas["password"])
	login := scram.Auth{User: user, Pass: password, IsToken: strings.EqualFold(jaas["tokenauth"], "true")}
	name := strings.ToUpper(s.first("sasl.mechanism", "sasl.mechanisms"))
	mechanism := map[string]sasl.Mechanism{
		"PLAIN": plain.Auth{User: user, Pass: password}.AsMechanism(), "SCRAM-SHA-256": login.AsSha256Mechanism(), "SCRAM-SHA-512": login.AsSha512Mechanism(),
	}[name]
	switch {
	case mechanism == nil:
		return nil, fmt.Errorf("sasl.mechanism is %q, and must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", name)
	case user == "" || password == "":
		return nil, errors.New("it needs a username and a password, in sasl.jaas.config or as sasl.username and sasl.password")
	case strings.HasPrefix(password, "${") && s["config.providers"] != "":
		return nil, errors.New("the password is left to config.providers, which only Java has; write it out")
	}
	return mechanism, nil
}
