package cluster

// Certificates are TLS certificates of a cluster's nodes, each in DER.
type Certificates [][]byte
