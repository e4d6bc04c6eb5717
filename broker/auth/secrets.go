package auth

import (
	"regexp"
)

const (
	hidden = "[hidden]"
	// exampleLogin is in the messages that show how to write a URL.
	exampleLogin = "://USER:PASSWORD@"
)

var (
	tokenShape = regexp.MustCompile(`[\w-]+\.[\w-]{43,}`)
	// In each pattern, the first group is the text before the secret, and the second is the text after it.
	secretShapes = []*regexp.Regexp{
		regexp.MustCompile(`(://[^\s:/@\[]*:)(?:[^\s/]+|\d*[^\d\s/]\S*)(@)`),
		regexp.MustCompile(`(?i)(password=)[^\s&"]+`),
		regexp.MustCompile(`(BEGIN [A-Z ]*PRIVATE KEY-----)[\w\s+/=\\]+`),
	}
)

// WithoutSecrets hides the tokens, the passwords of URLs and the private keys in a message. A
// message may quote what a user has typed, and a user may have typed a secret in the wrong place.
func WithoutSecrets(message string) string {
	message = tokenShape.ReplaceAllStringFunc(message, func(text string) string {
		if _, err := TokenID(text); err != nil {
			return text
		}
		return hidden
	})
	for _, shape := range secretShapes {
		message = shape.ReplaceAllStringFunc(message, func(text string) string {
			if text == exampleLogin {
				return text
			}
			return shape.ReplaceAllString(text, "${1}"+hidden+"${2}")
		})
	}
	return message
}
