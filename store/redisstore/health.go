package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// A call to a master that is down takes seconds to fail, and the dispatcher
// that makes it does nothing for the other shards meanwhile. So while a Watch
// runs, calls to a shard that has failed are refused at once, and Watch finds
// out when it is back.

const (
	probeEvery = 100 * time.Millisecond
	// shardPatience is how long a dispatcher's call waits for one of several shards.
	shardPatience = time.Second
)

var errNoAnswer = fmt.Errorf("the shard has not answered in %v", shardPatience)

// impatiently runs a script that a dispatcher waits for. The client heeds no
// context by default, so the call is left to end at the client's own timeout.
// Every script is safe to apply late, or twice.
func (q *Queue) impatiently(ctx context.Context, s *shard, script *redis.Script, args ...any) *redis.Cmd {
	if q.probers.Load() == 0 {
		return script.Run(ctx, q.client, s.keys, args...)
	}
	ctx, cancel := context.WithCancel(ctx) // stops the client's retries
	defer cancel()
	done := make(chan *redis.Cmd, 1)
	go func() { done <- script.Run(ctx, q.client, s.keys, args...) }()
	select {
	case cmd := <-done:
		return cmd
	case <-time.After(shardPatience):
		return redis.NewCmdResult(nil, errNoAnswer)
	}
}

// outage returns why the shard is down, or nil.
func (s *shard) outage() error {
	if err := s.down.Load(); err != nil {
		return *err
	}
	return nil
}

// outage returns an error if every shard is down.
func (q *Queue) outage() (err error) {
	for _, s := range q.shards {
		if err = s.outage(); err == nil {
			break
		}
	}
	return err
}

// note explains a call's error, and marks its shard as down if it was no answer.
func (q *Queue) note(ctx context.Context, s *shard, err error) error {
	if err == nil {
		return nil
	}
	explained := explain(err)
	if q.probers.Load() > 0 && !answered(err) && !errors.Is(ctx.Err(), context.Canceled) {
		s.down.Store(&explained)
		select {
		case q.trouble <- struct{}{}:
		default:
		}
		if q.probers.Load() == 0 { // the last one has just left
			s.down.Store(nil)
		}
	}
	return explained
}

// answered reports whether a master that serves the shard has replied.
func answered(err error) bool {
	return err == nil || errors.As(err, new(redis.Error)) && !redis.IsClusterDownError(err)
}

// probe brings shards back until ctx ends.
func (q *Queue) probe(ctx context.Context, wake func()) {
	q.probers.Add(1)
	defer func() {
		q.probers.Add(-1)
		for _, s := range q.shards {
			s.down.Store(nil)
		}
	}()
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-q.trouble:
		case <-again:
		}
		again = nil
		for _, s := range q.shards {
			switch {
			case s.outage() == nil:
			case answered(q.impatiently(ctx, s, q.scripts.tiers, s.header).Err()):
				s.down.Store(nil)
				wake()
			default:
				again = time.After(probeEvery)
			}
		}
	}
}
