package kafka

// maxSyncBytes has room for the assignments of a group with very many partitions.
const maxSyncBytes = 4 << 20

// groupRoutes is the part of [routes] that the group coordinator serves.
func groupRoutes() []route {
	return []route{
		handle(0, 6, inTurn((*conn).findCoordinator)),
		handle(0, 9, inTurn((*conn).joinGroup)).weighedBy(weighJoin).parks(),
		handle(0, 5, inTurn((*conn).syncGroup)).upTo(maxSyncBytes).weighedBy(weighSync).parks(),
		handle(0, 4, inTurn((*conn).heartbeat)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).leaveGroup)),
		handle(2, 10, inTurn((*conn).offsetCommit)),
		handle(1, 10, inTurn((*conn).offsetFetch)),
		handle(0, 0, inTurn((*conn).offsetDelete)),
		handle(0, 5, inTurn((*conn).listGroups)).upTo(maxSmallBytes),
		handle(0, 6, inTurn((*conn).describeGroups)),
		handle(0, 2, inTurn((*conn).deleteGroups)),
		handle(0, 1, inTurn((*conn).consumerGroupHeartbeat)),
		handle(0, 1, inTurn((*conn).consumerGroupDescribe)),
	}
}

// weighJoin lets all the members of a large group wait at once.
func weighJoin(body []byte, version int16) (int, error) {
	in := scanner{rest: body, flexible: version >= 6}
	in.string() // group
	in.take(4)  // session timeout
	if version >= 1 {
		in.take(4) // rebalance timeout
	}
	in.string() // member
	if version >= 5 {
		in.string() // instance
	}
	in.string() // protocol type
	for range in.array() {
		in.string()
		in.take(in.length())
		in.skipTags()
	}
	if version >= 8 {
		in.string() // reason
	}
	in.skipTags()
	return in.weight(len(body))
}

func weighSync(body []byte, version int16) (int, error) {
	in := scanner{rest: body, flexible: version >= 4}
	in.string() // group
	in.take(4)  // generation
	in.string() // member
	if version >= 3 {
		in.string() // instance
	}
	if version >= 5 {
		in.string() // protocol type
		in.string() // protocol
	}
	for range in.array() {
		in.string()
		in.take(in.length())
		in.skipTags()
	}
	in.skipTags()
	return in.weight(len(body))
}
