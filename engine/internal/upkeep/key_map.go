package upkeep

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
)

const (
	slotBytes = 24
	// Each shard grows by itself, so growth needs little memory besides the map's own.
	keyShards = 256
	// A shard is at most fullEighths/8 full.
	fullEighths = 7
)

// A keyMap has the last offset of each key. It grows as far as a size, and is less than half the size of Go's own map.
//
// A key stands for 128 bits of its SHA-256, so nobody can find two keys that share them. The hash is seeded, so nobody
// can crowd keys into one shard either.
type keyMap struct {
	seed       [8]byte
	shards     []keyShard
	shardSlots int
	scratch    []byte
}

// A keyShard is a hash table with linear probing.
type keyShard struct {
	slots []keySlot
	used  int
}

type keySlot struct {
	hash [2]uint64
	// next is one more than the offset, and 0 in an empty slot.
	next int64
}

func newKeyMap(bytes int64, seed uint64) *keyMap {
	const leastShardSlots = 16 << 10 // with fewer, chance would fill one shard long before the others
	slots := int(max(bytes/slotBytes, 2))
	m := &keyMap{shards: make([]keyShard, min(max(slots/leastShardSlots, 1), keyShards))}
	m.shardSlots = slots / len(m.shards)
	binary.BigEndian.PutUint64(m.seed[:], seed)
	return m
}

func (m *keyMap) locate(key []byte) (*keyShard, [2]uint64) {
	m.scratch = append(append(m.scratch[:0], m.seed[:]...), key...)
	sum := sha256.Sum256(m.scratch)
	hash := [2]uint64{binary.BigEndian.Uint64(sum[:]), binary.BigEndian.Uint64(sum[8:])}
	return &m.shards[hash[1]%uint64(len(m.shards))], hash
}

// slotOf returns the hash's slot, or the empty slot where it belongs. There must be an empty slot.
func (s *keyShard) slotOf(hash [2]uint64) *keySlot {
	i, _ := bits.Mul64(hash[0], uint64(len(s.slots)))
	for s.slots[i].next != 0 && s.slots[i].hash != hash {
		if i++; i == uint64(len(s.slots)) {
			i = 0
		}
	}
	return &s.slots[i]
}

// get returns -1 for a key that the map lacks.
func (m *keyMap) get(key []byte) int64 {
	s, hash := m.locate(key)
	if s.used == 0 {
		return -1
	}
	return s.slotOf(hash).next - 1
}

// put reports false if the key is new, and there is no room for it.
func (m *keyMap) put(key []byte, offset int64) bool {
	s, hash := m.locate(key)
	if s.isFull() && len(s.slots) < m.shardSlots {
		s.grow(min(max(2*len(s.slots), 16), m.shardSlots))
	}
	slot := s.slotOf(hash)
	if slot.next == 0 {
		if s.isFull() {
			return false
		}
		s.used++
	}
	*slot = keySlot{hash, offset + 1}
	return true
}

func (s *keyShard) isFull() bool { return s.used >= len(s.slots)*fullEighths/8 }

func (s *keyShard) grow(slots int) {
	old := s.slots
	s.slots = make([]keySlot, slots)
	for _, slot := range old {
		if slot.next != 0 {
			*s.slotOf(slot.hash) = slot
		}
	}
}
