package kafka

// transactionRoutes is the part of [routes] that the transaction coordinator serves.
func transactionRoutes() []route {
	return []route{
		handle(0, 5, inTurn((*conn).initProducerID)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).addPartitionsToTxn)),
		handle(0, 4, inTurn((*conn).addOffsetsToTxn)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).txnOffsetCommit)),
		handle(0, 5, inTurn((*conn).endTxn)).upTo(maxSmallBytes),
		handle(1, 2, inTurn((*conn).writeTxnMarkers)),
		handle(0, 0, inTurn((*conn).describeTransactions)),
		handle(0, 2, inTurn((*conn).listTransactions)),
	}
}
