// Package oracle compares Pico with a real Apache Kafka.
//
// A scenario is a function that sends requests. It runs once on each broker, and the decoded responses are then
// compared field by field, so a scenario needs no expected values:
//
//	func TestUnknownTopic(t *testing.T) {
//		atEachVersion(t, kmsg.Metadata, func(s *side, version int16) {
//			ask(s, version, &kmsg.MetadataRequest{Topics: named(s.name("missing"))})
//		})
//	}
//
// Scenarios share the two brokers and run in parallel, so each gets its topic and group names from s.name. A closed
// connection is compared like any other response. After a request that changes topics or configs, ask waits until Kafka
// has applied the change.
//
// The comparison ignores the order of lists, addresses, and times that a broker chose. Ids that a broker generates are
// replaced by numbers, in order of first appearance. Any other difference must be listed in differences.txt, which
// explains its own format.
//
// A full run also fails if some version of an API that Pico advertises was never requested.
package oracle
