package adminapi

import "time"

// Issue is the request of POST /admin/tokens. With neither time, the token expires with its issuer.
type Issue struct {
	ID         string    `json:"id"`
	Scope      Scope     `json:"scope"`
	ExpiresAt  time.Time `json:"expiresAt,omitzero"`
	TTLSeconds *int64    `json:"ttlSeconds,omitempty"`
}

// Scope is what a token may do. GroupPrefixes are for groups and transactional ids, and are Prefixes by default.
type Scope struct {
	Prefixes      []string `json:"prefixes,omitempty"`
	GroupPrefixes []string `json:"groupPrefixes,omitempty"`
	Operations    []string `json:"operations"`
}

// Token describes one. It has its text only when it is issued, and no issuer if that is the bootstrap token.
type Token struct {
	ID        string    `json:"id"`
	Token     string    `json:"token,omitempty"`
	Issuer    string    `json:"issuer,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Grants    []Grant   `json:"grants"`
}

// Grant is the ACLs that differ only in their operation.
type Grant struct {
	Resource   string   `json:"resource"`
	Name       string   `json:"name"`
	Prefix     bool     `json:"prefix"`
	Host       string   `json:"host"`
	Deny       bool     `json:"deny"`
	Operations []string `json:"operations"`
}

// Tokens is the answer of GET /admin/tokens.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// Revoked is the answer of DELETE /admin/tokens/{id}: that id, and those issued under it.
type Revoked struct {
	Revoked []string `json:"revoked"`
}

// Publish is the request of PUT /admin/public.
type Publish struct {
	Prefixes []string `json:"prefixes"`
}

// Public is the answer of /admin/public.
type Public struct {
	Grants []Grant `json:"grants"`
}
