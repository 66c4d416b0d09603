package listener

import (
	"fmt"
	"math"
	"time"

	"github.com/fairlane/fairlane/retry"
)

var outageBackoff = retry.Backoff{Retries: math.MaxInt, Initial: 50 * time.Millisecond, Max: 2 * time.Second, Jitter: 0.2}

// remindEvery is how often an outage that goes on is logged again.
const remindEvery = time.Minute

// An outage paces and logs the tries of a call that keeps failing.
//
// Its deliveries are held, not nacked: a requeue would reorder them and use up
// a quorum queue's delivery limit. If the outage outlasts the broker's
// consumer_timeout, the broker closes the channel and takes them back.
type outage struct {
	run           *run
	what          string
	tries         int
	began, logged time.Time
}

// wait pauses after a failure, and reports whether to try again for the
// delivery of the receipt.
func (o *outage) wait(err error, waiting receipt) (again bool) {
	r := o.run
	if r.ctx.Err() != nil {
		return false
	}
	if o.tries++; o.tries == 1 {
		o.began = time.Now()
	}
	if time.Since(o.logged) >= remindEvery {
		o.logged = time.Now()
		r.cfg.Logger.Error("listener: holding deliveries unacked", "failing", o.what, "for", time.Since(o.began), "error", err)
	}
	pause, _ := outageBackoff.Next(retry.Failure{Attempt: o.tries})
	select {
	case <-time.After(pause):
	case <-r.ctx.Done():
	}
	if closed := waiting.void(); closed != nil {
		r.stop(fmt.Errorf("%w, while the %s was failing: %w", closed, o.what, err))
	}
	return r.ctx.Err() == nil
}

func (o *outage) end() {
	if o.tries > 0 {
		o.run.cfg.Logger.Info("listener: recovered", "failing", o.what, "for", time.Since(o.began))
	}
	*o = outage{run: o.run, what: o.what}
}
