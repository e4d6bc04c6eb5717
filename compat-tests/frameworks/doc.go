// Package frameworks tests the built pico binary with programs that rely on its
// transactions, while both are killed: Kafka Streams, Kafka Connect, MirrorMaker, a bank
// that four clients keep, and Kafka's transactions tool. In this folder:
//
//	go test -count=1 .                 every test
//	go test -count=1 -run Streams .    one
//
// The programs in Java and Python are in testdata.
package frameworks
