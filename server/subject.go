package server

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// keywords has the attributes that RFC 2253 names. Package pkix knows others, and not all of these.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

var escaped = regexp.MustCompile(`[,=+<>#;"\\]|^ | $`)

// attributeSET is one part of a subject. Package asn1 decodes it as a SET because its name ends in SET.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// nameOf returns a client's name. By default that is the certificate's subject as Java writes it, so that ACLs from
// Kafka match.
func (s Security) nameOf(certificate *x509.Certificate) string {
	if s.ByCommonName {
		return certificate.Subject.CommonName
	}
	var subject []attributeSET
	_, _ = asn1.Unmarshal(certificate.RawSubject, &subject) // on failure the name is empty, and the guard rejects it
	var parts []string
	for _, set := range slices.Backward(subject) {
		var attributes []string
		for _, a := range set {
			written, text := fmt.Sprintf("%s=#%x", a.Type, a.Value.FullBytes), ""
			if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil && keywords[a.Type.String()] != "" {
				written = keywords[a.Type.String()] + "=" + escaped.ReplaceAllString(text, `\$0`)
			}
			attributes = append(attributes, written)
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}
