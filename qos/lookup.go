package qos

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fairlane/fairlane/store"
)

const (
	// lookupPause is how long a failed Lookup is not repeated for its tenant.
	lookupPause = 5 * time.Second
	// An answer that nobody has used for this many LookupTTLs is forgotten.
	answerTTLs = 5
)

// An answer is what Lookup has said about one tenant.
type answer struct {
	tenant Tenant      // the last good answer
	last   *resolved   // its plan; nil if there has been none
	under  store.Stamp // the snapshot that last was resolved under

	asked   time.Duration // when the latest call began, or ended if it failed
	askedBy store.Stamp   // the snapshot that made it; zero if there was none
	err     error         // its error
	asking  chan struct{} // closed when the call under way ends; nil if none is
}

// due reports whether Lookup should be called.
func (a *answer) due(s *snapshot, now, maxAge time.Duration) bool {
	if a.err != nil {
		maxAge = min(maxAge, lookupPause)
	}
	return a.askedBy < s.version.At || now-a.asked >= maxAge
}

// plan returns the last good plan, under s's tiers if it fits them.
func (a *answer) plan(s *snapshot) *resolved {
	if a.last != nil && a.under < s.version.At {
		if plan, err := s.plan(a.tenant); err == nil {
			a.last = newResolved(plan, s.version, true)
		}
		a.under = s.version.At
	}
	return a.last
}

// peek returns the tenant's plan if one is known, without calling Lookup, and
// whether a call is due.
func (p *Plans) peek(s *snapshot, tenant string) (r *resolved, due bool) {
	if r := s.configured(tenant); r != nil {
		return r, false
	}
	shard := p.answers.Lock(tenant)
	defer shard.Unlock()
	now, e := p.now(), shard.Entry(tenant)
	shard.Keep(e, s.keepAnswerUntil(now))
	return e.Value.plan(s), e.Value.due(s, now, s.cfg.LookupTTL)
}

// resolve returns the tenant's plan, calling Lookup if the cached answer is
// older than maxAge. With an error it returns the snapshot's stand-in.
func (p *Plans) resolve(ctx context.Context, s *snapshot, tenant string, maxAge time.Duration) (*resolved, error) {
	if r := s.configured(tenant); r != nil {
		return r, nil
	}
	for {
		shard := p.answers.Lock(tenant)
		now, e := p.now(), shard.Entry(tenant)
		shard.Keep(e, s.keepAnswerUntil(now))
		a := &e.Value
		last, err, asking := a.plan(s), a.err, a.asking
		ask := asking == nil && ctx.Err() == nil && a.due(s, now, maxAge)
		if ask {
			a.asking = make(chan struct{})
		}
		shard.Unlock()

		switch {
		case ask:
			p.ask(ctx, s, tenant, a)
			maxAge = forever // whatever came of it is the answer
		case last != nil:
			return last, nil
		case ctx.Err() != nil:
			return s.other, fmt.Errorf("qos: look up tenant %q: %w", tenant, ctx.Err())
		case asking == nil:
			return s.other, fmt.Errorf("qos: look up tenant %q: %w", tenant, err)
		default:
			select {
			case <-asking:
			case <-ctx.Done():
			}
		}
	}
}

// ask calls Lookup and records in a what it said.
func (p *Plans) ask(ctx context.Context, s *snapshot, tenant string, a *answer) {
	defer func() { // also if Lookup panics
		shard := p.answers.Lock(tenant)
		defer shard.Unlock()
		close(a.asking)
		a.asking = nil
	}()
	began, version := p.now(), p.versionNow(s)
	bounded, cancel := context.WithTimeout(ctx, s.cfg.LookupTimeout)
	defer cancel()
	t, err := s.cfg.Lookup(bounded, tenant)
	if err != nil && ctx.Err() != nil {
		return // the caller gave up, which says nothing about the database
	}
	var plan Plan
	if err == nil {
		plan, err = s.plan(t)
	}

	shard := p.answers.Lock(tenant)
	a.asked, a.askedBy, a.err = p.now(), s.version.At, err
	if err == nil {
		a.asked, a.tenant, a.under = began, t, s.version.At
		a.last = newResolved(plan, version, true)
	}
	shard.Unlock()
	if err == nil {
		// Only now, so that no last good plan is forgotten during an outage.
		p.answers.Sweep(p.now())
	}
}

// versionNow dates a plan that is looked up under s. Once s has been replaced,
// such a plan must not pass for newer than the replacement.
func (p *Plans) versionNow(s *snapshot) store.Version {
	p.updating.Lock()
	defer p.updating.Unlock()
	if p.current.Load() != s {
		return s.version
	}
	return store.Version{Revision: s.version.Revision, At: p.stamps.Next(1)}
}

func (s *snapshot) keepAnswerUntil(now time.Duration) time.Duration {
	return now + s.cfg.LookupTimeout + answerTTLs*min(s.cfg.LookupTTL, forever/answerTTLs)
}

// forever is a time that never comes, yet is safe to add to another.
const forever = 100 * 365 * 24 * time.Hour

// resolveEach resolves tenants a few at a time, and calls found, concurrently,
// as each is settled. It leaves out those that ctx cut short.
func (p *Plans) resolveEach(ctx context.Context, s *snapshot, tenants []string, maxAge time.Duration,
	found func(tenant string, r *resolved, err error),
) {
	var (
		next atomic.Int64
		wg   sync.WaitGroup
	)
	for range min(len(tenants), lookupWidth) {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(tenants)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if r, err := p.resolve(ctx, s, tenants[i], maxAge); err == nil || ctx.Err() == nil {
					found(tenants[i], r, err)
				}
			}
		})
	}
	wg.Wait()
}
