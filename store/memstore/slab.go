package memstore

import (
	"bytes"
	"maps"

	"github.com/fairlane/fairlane/store"
)

// A slab is room for a tenant's next messages, side by side. Scattered among
// other tenants', each would cost several cache misses when its turn came. A
// slab grows with the line, so a tenant with one message has room for one.
type slab struct {
	items  []item
	bodies []byte
}

const (
	slabItems = 32
	slabBody  = 256 // larger bodies stand alone, since one that waits keeps its whole slab
)

func (l *lanes) slabSize() int { return min(1+l.line.len, slabItems) }

// append adds a copy of it to the line, and returns the copy.
func (l *lanes) append(it *item) *item {
	if len(l.slab.items) == 0 {
		l.slab.items = make([]item, l.slabSize())
	}
	kept := &l.slab.items[0]
	*kept, l.slab.items = *it, l.slab.items[1:]
	l.line.push(kept)
	return kept
}

// end frees the key of a leased message that will not wait again. Its neighbours
// keep its item alive, so the item must let go of the body.
func (l *lanes) end(it *item) {
	l.free(it.msg.Key)
	it.msg = store.Message{}
	if l.line.len == 0 {
		l.slab = slab{}
	}
}

// keepMessage is copyMessage into the slab.
func (l *lanes) keepMessage(m store.Message) store.Message {
	n := len(m.Body)
	if n == 0 || n > slabBody {
		return copyMessage(m)
	}
	if len(l.slab.bodies) < n {
		l.slab.bodies = make([]byte, n*l.slabSize())
	}
	copy(l.slab.bodies, m.Body)
	m.Body, l.slab.bodies, m.Header = l.slab.bodies[:n:n], l.slab.bodies[n:], maps.Clone(m.Header)
	return m
}

func copyMessage(m store.Message) store.Message {
	m.Body, m.Header = bytes.Clone(m.Body), maps.Clone(m.Header)
	return m
}
