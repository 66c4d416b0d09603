package redo

import (
	"context"
	"fmt"
	"sync"

	"github.com/fairlane/fairlane/store"
)

// A Stamp is the time at which a request first arrived, in nanoseconds since
// the Unix epoch. The stamps of one [Capture] always rise, and a replay has the
// stamp of its request. It is past 2^53: never let it pass through a float64.
type Stamp = store.Stamp

type (
	stampKey   struct{}
	attemptKey struct{}
)

// StampFrom returns the stamp of the request that ctx belongs to, or the one
// given to [WithStamp]. It returns zero if there is none.
func StampFrom(ctx context.Context) Stamp {
	if s, ok := ctx.Value(stampKey{}).(*Stamp); ok {
		return *s
	}
	return 0
}

// WithStamp returns a context with the stamp, for queue handlers and tests.
func WithStamp(ctx context.Context, s Stamp) context.Context {
	return context.WithValue(ctx, stampKey{}, &s)
}

// IDFrom returns the id of the request that ctx belongs to, or "". It is the id
// in the 202 answer, and is the same in every replay. Derive the ids of new
// resources from it, so that a replay does not create them again.
func IDFrom(ctx context.Context) string {
	if a := attemptFrom(ctx); a != nil {
		return a.requestID()
	}
	return ""
}

// Fail says why the request that ctx belongs to failed, or that it did although
// its status is 200. Package retry's markers on err steer what follows.
// [ErrStale] says that the request was superseded and needs no replay.
//
// Fail may be called for each item of a batch, from any goroutine, until the
// handler returns. An error that can be retried outranks a permanent one, which
// outranks ErrStale. Fail does nothing if err is nil or ctx is not a request's.
func Fail(ctx context.Context, err error) {
	a := attemptFrom(ctx)
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if weigh(err) > weigh(a.err) {
		a.err = err
	}
}

// An attempt is the context of one pass of a request through the handler. It is
// a context itself to spare a successful request the allocations.
type attempt struct {
	context.Context
	stamp Stamp

	// A replay has an id. That of a live request is made of the other two, in
	// the rare case that it is needed.
	id     string
	serial Stamp
	origin uint64

	mu  sync.Mutex
	err error // the weightiest given to Fail
}

func attemptFrom(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

func (a *attempt) Value(key any) any {
	switch key.(type) {
	case attemptKey:
		return a
	case stampKey:
		return &a.stamp
	}
	return a.Context.Value(key)
}

func (a *attempt) requestID() string {
	if a.serial == 0 {
		return a.id
	}
	return fmt.Sprintf("%016x%016x", int64(a.serial), a.origin)
}

func (a *attempt) failure() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}
