package sqldb

import (
	"context"

	"github.com/pico/pico/broker/cluster"
)

// SetNodeCertificates replaces the TLS certificates that a node may show to the others.
func (db *DB) SetNodeCertificates(ctx context.Context, node int32, certificates cluster.Certificates) error {
	return db.write(ctx, func(s *session) error {
		_, err := s.exec(`DELETE FROM node_certificates WHERE node = $1`, node)
		for i := 0; i < len(certificates) && err == nil; i++ {
			_, err = s.exec(`INSERT INTO node_certificates (node, certificate) VALUES ($1, $2)`, node, certificates[i])
		}
		return err
	})
}

// NodeCertificates lists those of the nodes that have not left the cluster.
func (db *DB) NodeCertificates(ctx context.Context) (cluster.Certificates, error) {
	return list(ctx, db, func(row scanner, certificate *[]byte) error { return row.Scan(certificate) },
		`SELECT certificate FROM node_certificates JOIN nodes ON id = node WHERE state <> 'left'`)
}
