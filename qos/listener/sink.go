package listener

import (
	"sync"
	"time"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

const (
	// maxParking is how many deliveries may wait for the sink before the
	// listener stops reading.
	maxParking = 4096
	// pile is how many jobs must wait before Puts overlap. Each keeps a delivery
	// unacked, so a flood that went one by one would fill the prefetch, and every
	// tenant would be read at the sink's speed.
	pile = 16
	// maxPuts is the most Puts that overlap.
	maxPuts = 256
)

// park hands a delivery to the loop that feeds the sink.
func (r *run) park(h *held) {
	select {
	case r.parking <- h:
	case <-r.calls.Done():
	}
	select {
	case r.piled <- struct{}{}:
	default:
	}
}

// parkAll gives the sink its jobs, and has each delivery acked after its last.
func (r *run) parkAll() {
	var puts sync.WaitGroup
	defer puts.Wait()
	underWay, ended := 0, make(chan struct{}, maxPuts)
	for h := range r.parking {
		for i, f := range h.finals {
			for underWay == maxPuts || underWay > 0 && len(h.finals)-i+len(r.parking) < pile {
				select {
				case <-ended:
					underWay--
				case <-r.piled:
				}
			}
			if r.calls.Err() != nil {
				return
			}
			underWay++
			puts.Go(func() {
				if r.put(f, h.receipt) && h.sunk.Add(1) == int64(len(h.finals)) {
					r.ack([]receipt{h.receipt})
				}
				ended <- struct{}{}
			})
		}
	}
}

// put reports whether the sink took f before the run was over. Jobs that it has
// refused take turns, so that an outage has one backoff and one line in the log.
func (r *run) put(f retry.Final, of receipt) bool {
	err := r.cfg.Sink.Put(r.calls, f)
	for err != nil && r.ctx.Err() == nil {
		trouble := <-r.sinkOutage
		if r.ctx.Err() == nil {
			if err = r.cfg.Sink.Put(r.calls, f); err == nil {
				trouble.end()
			} else {
				trouble.wait(err, of)
			}
		}
		r.sinkOutage <- trouble
	}
	return err == nil
}

func final(job retry.Job, reason string, err error) retry.Final {
	return retry.Final{
		Job:     job,
		Failure: retry.Failure{Tenant: job.Tenant, Kind: job.Kind, Reason: reason, Attempt: 1, Err: err},
		Time:    time.Now(),
	}
}

func messageJob(m qos.Message) retry.Job {
	return retry.Job{ID: m.ID, Tenant: m.Tenant, Kind: m.Kind, Key: m.Key, Body: m.Body, Header: m.Header, Stamp: int64(m.Stamp)}
}
