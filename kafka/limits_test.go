package kafka

import (
	"time"
)

// The limits that these tests expect the internal packages to have.
const (
	maxElements, elementBytes       = 500_000, 512
	pipelineRequests, pipelineBytes = 256, 32 << 20
	maxHeldBytes                    = 8 << 10
	sizeBytes, aheadBytes           = 4, 1024
	slowTime, stallTime             = 500 * time.Millisecond, 2 * time.Second

	loginTime, quotaBurst = 30 * time.Second, 10 * time.Second

	decodeBytes           = 128 << 20
	maxHolds, maxHoldTime = 10_000, 30 * time.Second

	maxResponseRecordBytes           = 16 << 20
	coldResponseBytes, coldUnitBytes = 64 << 20, 1 << 20
	tailTimeout                      = time.Second
)

// Values from Kafka's protocol.
const (
	readCommitted                         = 1
	openingEpoch, noSession               = 0, -1
	firstProduceByID, firstFetchWithHints = 13, 16
	firstAddingProduce                    = 12
)

// transferTime is how long a client may take to send or to receive a frame.
func transferTime(size int) time.Duration {
	return 30*time.Second + time.Duration(size>>20)*2*time.Second
}
