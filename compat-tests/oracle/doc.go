// Package oracle holds Pico to a real Apache Kafka.
//
// A scenario is a function that sends requests. It runs once on each broker, and the
// decoded answers are then compared field by field. It needs no expectations:
//
//	func TestUnknownTopic(t *testing.T) {
//		atEachVersion(t, kmsg.Metadata, func(s *side, version int16) {
//			ask(s, version, &kmsg.MetadataRequest{Topics: named(s.name("missing"))})
//		})
//	}
//
// Scenarios share the two brokers and run side by side, so each takes its topics' and
// groups' names from s.name. A closed connection is an answer like any other. After a
// request that changes topics or configs, ask waits until Kafka has applied it.
//
// The order of a list does not count. Ids that a broker makes up are numbered as they
// first appear, and addresses and the brokers' own times are left out. Whatever else
// differs must be named in differences.txt, which says how.
//
// After a whole run, every version of every API that Pico advertises must have been asked.
package oracle
