package cluster

import "context"

func (m *Membership) activity() string {
	if m.config.Activity == nil {
		return ""
	}
	return m.config.Activity()
}

// Activities has each node's [Config.Activity]. While the database is away it has only this one's.
func (m *Membership) Activities(ctx context.Context) map[int32]string {
	all := map[int32]string{}
	if !m.Alone() {
		if stored, err := m.config.Store.Activities(ctx); err == nil {
			all = stored
		}
	}
	all[m.ID()] = m.activity()
	return all
}
