package server

import (
	"crypto/x509"
	"encoding/hex"
	"testing"
)

// The pairs are getEncoded and getName of Java's X500Principal.
func TestASubjectIsWrittenAsKafkaWritesIt(t *testing.T) {
	for encoded, want := range map[string]string{
		"303931133011060a0992268993f22c6401191603636f6d31143012060a0992268993f22c6401191604636f7270310c300a06035504031303617070": `CN=app,DC=corp,DC=com`,
		"30353111300f060a0992268993f22c640101130175310a300806035504051301373114301206092a864886f70d01090116056140622e63":         `1.2.840.113549.1.9.1=#16056140622e63,2.5.4.5=#130137,UID=u`,
		"302b31133011060355040a0c0a5a6fc3ab2c2023313d783114300806035504031301613008060355040b130162":                             `CN=a+OU=b,O=Zoë\, \#1\=x`,
	} {
		subject, _ := hex.DecodeString(encoded)
		if got := (Security{}).nameOf(&x509.Certificate{RawSubject: subject}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
