package store

import (
	"context"
	"time"
)

// A Ledger orders the writes to each resource. It knows two stamps of a
// resource: that of the latest write that succeeded, and that of the latest
// that was begun and not rejected. It lets one writer at a time hold the
// resource. Its own clock ends holds and judges age.
//
// Each call is one atomic step, and is safe to repeat.
type Ledger interface {
	// Acquire returns the standing of each of h's resources, in order. It holds
	// those that are Fresh, and marks them as begun at h.Stamp. If any is Busy
	// it changes nothing, so that two batches cannot wait for each other.
	Acquire(ctx context.Context, h Hold) ([]Standing, error)
	// Renew extends the hold by h.TTL. It returns [ErrLeaseLost] if one of the
	// resources was released, or has been taken since the hold ran out.
	Renew(ctx context.Context, h Hold) error
	// Release ends the hold, given the effect on each resource, in order. Where
	// the hold was lost, only Written is recorded.
	Release(ctx context.Context, h Hold, effects []Effect) error
}

// A Hold is one write to some of a tenant's resources.
type Hold struct {
	ID        string // unique to this try of the write
	Tenant    string
	Resources []string      // no name twice
	Stamp     Stamp         // positive
	TTL       time.Duration // how long the hold lasts unless it is renewed
	// Keep is how long the Ledger must remember the write, from now or from
	// Stamp, whichever is later.
	Keep time.Duration
}

// A Standing says how a write stands to what a [Ledger] knows of a resource.
type Standing uint8

// The standings. The first that is true of a resource is given.
const (
	Stale  Standing = iota // a write with this stamp or a later one has succeeded
	TooOld                 // the stamp is older than Keep
	Busy                   // another write holds the resource
	Behind                 // a later write was begun, and its effect is unknown
	Fresh                  // the write may go ahead
)

// An Effect is what a write did to a resource.
type Effect uint8

// The effects.
const (
	Unknown  Effect = iota // it may have been written, so older writes stay Behind
	Written                // older writes, and this one, are Stale from now on
	Rejected               // it was not written, so the resource is as it was before
)
