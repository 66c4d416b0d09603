package codel

import "sync"

// merger lets the deliveries of a channel's subscriptions through in the order
// of their tags, so that a resize, during which there are two, reorders nothing.
type merger struct {
	changed *sync.Cond // its lock guards the rest
	streams int
	last    uint64
}

func newMerger() *merger { return &merger{changed: sync.NewCond(new(sync.Mutex))} }

// add changes the number of subscriptions that may bring a delivery.
func (m *merger) add(streams int) {
	m.changed.L.Lock()
	defer m.changed.L.Unlock()
	m.streams += streams
	m.changed.Broadcast()
}

// await returns when every lower tag has passed, or no other stream could bring one.
func (m *merger) await(tag uint64) {
	m.changed.L.Lock()
	defer m.changed.L.Unlock()
	for tag > m.last+1 && m.streams > 1 {
		m.changed.Wait()
	}
}

func (m *merger) passed(tag uint64) {
	m.changed.L.Lock()
	defer m.changed.L.Unlock()
	m.last = tag
	m.changed.Broadcast()
}
