// Package frameworks tests the built pico binary with programs that rely on its transactions, while killing both the
// programs and the nodes. The programs are Kafka Streams, Kafka Connect, MirrorMaker, Kafka's transactions tool, and a
// bank-transfer workload written for four clients. In this folder:
//
//	go test -count=1 .                 every test
//	go test -count=1 -run Streams .    one test
//
// The programs in Java and Python are in testdata.
package frameworks
