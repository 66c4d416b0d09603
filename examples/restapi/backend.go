package main

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/fairlane/fairlane/retry"
)

var errDown = retry.Because("backend_down", errors.New("the backend is down"))

type key struct{ tenant, id string }

// A backend stands for a database that knows nothing of stamps.
type backend struct {
	down   atomic.Bool
	writes atomic.Int64

	mu    sync.Mutex
	names map[key]string
}

// set gives a resource its name. An empty one deletes it.
func (b *backend) set(tenant, id, name string) error {
	if b.down.Load() {
		return errDown
	}
	b.writes.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names[key{tenant, id}] = name; name == "" {
		delete(b.names, key{tenant, id})
	}
	return nil
}

func (b *backend) get(tenant, id string) (name string, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	name, ok = b.names[key{tenant, id}]
	return name, ok
}
