package cluster

import (
	"testing"

	"github.com/pico/pico/engine/catalog"
)

func TestAShardThatWasTransferredToANodeWithNoSlotsOutlivesThatNode(t *testing.T) {
	for name, end := range map[string]func(*View){
		"it leaves":        func(v *View) { v.Nodes[1].State = Leaving },
		"it is taken over": func(v *View) { v.Logs = v.Logs[:1] },
	} {
		t.Run(name, func(t *testing.T) {
			v := &View{
				Nodes: []Node{{ID: 1, State: Up, Slots: 4, Log: 1}, {ID: 2, State: Up, Log: 2}},
				Layout: Layout{
					Logs:   []catalog.Log{{Number: 1, Node: 1, State: catalog.LogLive}, {Number: 2, Node: 2, State: catalog.LogLive}},
					Shards: make([]Shard, catalog.Shards),
				},
			}
			_ = v.place()
			v.Shards[7].Target = 2 // as Transfer does
			end(v)
			if _ = v.place(); v.Shards[7].Target != 1 {
				t.Fatalf("the shard is still meant for node %d, so no node will claim it", v.Shards[7].Target)
			}
		})
	}
}
