// Package core is the engine: numbered streams of record batches, kept in an object store and a catalog. It has the
// write path, the read path and the ownership of shards, and starts the packages that work in the background. It knows
// nothing of topics, protocols, SQL or any one store. It is Pico's own; package engine has the part that is promised.
//
// An append goes this way:
//
//	prepare.go          reserves memory, copies the batch, and chooses its lane, by package lanes
//	appender.go         waits for the lane, and locks the stream
//	admit.go            checks the producer's sequence and the append's conditions
//	pipeline.go         adds the batch to the open entry of the write-ahead log, which all streams share
//	sealer.go           decides when that entry is written, by package wal
//	pipeline.go         confirms the write, makes the batch readable, and acknowledges it
//	term_log.go         has it copied to the store if the log is elsewhere, by package trail
//	checkpoint_loop.go  later moves the entry into data objects, by package checkpoint
//
// A read (read.go) is served from the stream's tail in memory, or else from data objects (read_stored.go).
//
// All of that belongs to a [term], which is the life of one log. An [Engine] passes each call to its current
// term, and replaces the term if its log fails.
package core
