package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/server"
)

// securityFlags are the flags of pico serve for authentication and TLS.
type securityFlags struct {
	Auth                   word          `group:"Security" default:"off" placeholder:"off|required" help:"Whether clients need a credential, and ACLs that allow their requests. Once required, it stays required until you run pico auth disable."`
	AuthBootstrapToken     string        `group:"Security" placeholder:"TOKEN" help:"A token that may do anything, from pico auth generate. Other users of the machine can see flags, so prefer the environment variable or --auth-bootstrap-token-file."`
	AuthBootstrapTokenFile string        `group:"Security" placeholder:"FILE" help:"A file that holds the bootstrap token."`
	SASLMaxSession         time.Duration `group:"Security" name:"sasl-max-session" default:"0s" help:"How often a Kafka client must log in again. 0s means never."`
	InsecureAllowRemote    bool          `group:"Security" default:"false" help:"Allow listening beyond loopback with auth off. Anyone who can connect can then read, write and delete everything."`
	AllowedHost            []word        `group:"Security" placeholder:"NAME" help:"A public host name that HTTP clients may use while auth is off. * allows every name."`

	TLSCertificate string `group:"Security" placeholder:"FILE" help:"Serve every address over TLS, with this PEM certificate chain. The file is reloaded when it changes."`
	TLSKey         string `group:"Security" placeholder:"FILE" help:"The certificate's PEM key."`
	TLSExcept      []word `group:"Security" placeholder:"LISTENER" help:"Listeners to serve without TLS: any of kafka, kafka-internal, http and admin."`
	TLSClientCA    string `group:"Security" name:"tls-client-ca" placeholder:"FILE" help:"Let Kafka clients log in with a certificate from one of these PEM authorities."`
	TLSClientName  word   `group:"Security" default:"dn" placeholder:"dn|cn" help:"Which part of a client certificate is the user name: dn for the whole subject, or cn for the common name. The choice is stored in the database."`
}

func (f *securityFlags) rules() []rule {
	required, bootstrapped := f.Auth == "required", f.AuthBootstrapToken+f.AuthBootstrapTokenFile != ""
	unknownListener := func(w word) bool { return !slices.Contains(server.ListenerNames(), string(w)) }
	return []rule{
		{required || f.Auth == "off", "--auth must be off or required"},
		{required || !bootstrapped, "--auth-bootstrap-token, or its file, protects nothing without --auth required"},
		{f.AuthBootstrapToken == "" || f.AuthBootstrapTokenFile == "", "give --auth-bootstrap-token or --auth-bootstrap-token-file, not both"},
		{f.SASLMaxSession == 0 || f.SASLMaxSession >= time.Second, "--sasl-max-session must be 0s, or at least 1s"},
		{!strings.ContainsAny(strings.Join(texts(f.AllowedHost), ""), ":/"), "--allowed-host takes a name, with no scheme or port"},
		{(f.TLSCertificate == "") == (f.TLSKey == ""), "--tls-certificate and --tls-key go together"},
		{!slices.ContainsFunc(f.TLSExcept, unknownListener), "--tls-except takes " + strings.Join(server.ListenerNames(), ", ")},
		{f.TLSClientCA == "" || f.TLSCertificate != "" && required, "--tls-client-ca needs --tls-certificate and --auth required"},
		{f.TLSClientName == "dn" || f.TLSClientName == "cn", "--tls-client-name must be dn or cn"},
	}
}

func (f *securityFlags) config() (server.Security, error) {
	token := f.AuthBootstrapToken
	if f.AuthBootstrapTokenFile != "" {
		saved, err := os.ReadFile(f.AuthBootstrapTokenFile)
		// The full error would quote the path, and the user may have passed the token itself as the path.
		if failure, ok := errors.AsType[*os.PathError](err); ok {
			return server.Security{}, fmt.Errorf("--auth-bootstrap-token-file: %w", failure.Err)
		}
		token = string(saved)
	}
	token = strings.TrimSpace(strings.TrimPrefix(token, "\ufeff"))
	if _, err := auth.TokenID(token); err != nil && f.AuthBootstrapToken+f.AuthBootstrapTokenFile != "" {
		return server.Security{}, usage("--auth-bootstrap-token, or its file: %w", err)
	}
	return server.Security{
		Required: f.Auth == "required", Bootstrap: token, MaxSession: f.SASLMaxSession,
		AllowRemote: f.InsecureAllowRemote, AllowedHosts: texts(f.AllowedHost),
		Certificate: f.TLSCertificate, Key: f.TLSKey, ClientCA: f.TLSClientCA, Plain: texts(f.TLSExcept), ByCommonName: f.TLSClientName == "cn",
	}, nil
}
