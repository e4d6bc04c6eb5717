// Package cluster tests real node processes that share a Postgres and a bucket: how they behave under faults, how they
// route requests, and what a restore brings back.
package cluster
