package history

import "math"

const never = Time(math.MaxInt64)

// A run is one call of a handler on one message.
type run struct {
	start   *Event
	end     Time
	outcome Outcome
	died    bool // end is when its process exited
	frozen  bool // its process was stopped at some time from the claim to end
}

// overtaken reports whether the run lost its lease while it could do nothing
// about it. Others have rightly gone past such a run, and it had no effect.
func (r *run) overtaken() bool {
	return r.frozen && (r.outcome == Cancelled || r.outcome == Unfinished)
}

// runsOf pairs starts with ends, and returns the runs in the order of their starts.
func runsOf(events []Event) []*run {
	type runID struct {
		id    uint64
		copy  Copy
		asked Time
	}
	type process struct {
		open   map[runID]*run
		thawed Time // never while it is frozen
	}
	var runs []*run
	processes := map[uint32]*process{}
	for i, e := range events {
		p := processes[e.Process]
		if p == nil {
			p = &process{open: map[runID]*run{}}
			processes[e.Process] = p
		}
		switch id := (runID{e.Item.ID, e.Copy, e.Asked}); e.Kind {
		case Started:
			p.open[id] = &run{start: &events[i], end: never, frozen: p.thawed > e.Asked}
			runs = append(runs, p.open[id])
		case Ended:
			if r := p.open[id]; r != nil {
				r.end, r.outcome = e.At, e.Outcome
				delete(p.open, id)
			}
		case Froze:
			p.thawed = never
			for _, r := range p.open {
				r.frozen = true
			}
		case Thawed:
			p.thawed = e.At
		case Exited:
			for _, r := range p.open {
				r.end, r.died = e.At, true
			}
		default:
		}
	}
	return runs
}

// checkOrder counts the runs that break one of three rules.
func (v *Verdict) checkOrder(runs []*run, fates map[uint64]*fate) {
	type key struct {
		busyUntil Time
		highest   uint64            // of the messages that have started
		serials   map[uint32]uint32 // by listener, the highest that has started
	}
	keys := map[resource]*key{}
	succeeded := map[uint64]bool{}
	for _, r := range runs {
		if r.overtaken() {
			v.Overtaken++
			continue
		}
		e := r.start
		if e.Item.Key == 0 {
			continue
		}
		k := keys[e.Item.resource()]
		if k == nil {
			k = &key{serials: map[uint32]uint32{}}
			keys[e.Item.resource()] = k
		}
		// A final failure frees its key, and a second copy may yet succeed.
		first := r.outcome == Succeeded && !succeeded[e.Item.ID] && fates[e.Item.ID].final == nil
		switch {
		case e.At < k.busyUntil:
			v.blame(&v.OutOfOrder, "out of order: %+v started while its key was running", e.Item)
		case first && e.Item.ID < k.highest:
			v.blame(&v.OutOfOrder, "out of order: %+v first succeeded after message %d had started", e.Item, k.highest)
		case e.Copy.Serial < k.serials[e.Copy.Listener]:
			v.blame(&v.OutOfOrder, "out of order: %+v started after a message that was enqueued behind it", e.Item)
		}
		if r.outcome == Succeeded {
			succeeded[e.Item.ID] = true
		}
		k.busyUntil, k.highest = max(k.busyUntil, r.end), max(k.highest, e.Item.ID)
		k.serials[e.Copy.Listener] = max(k.serials[e.Copy.Listener], e.Copy.Serial)
	}
}

func (v *Verdict) measureResumption(runs []*run) {
	deaths := map[Copy]Time{}
	for _, r := range runs {
		if at, ok := deaths[r.start.Copy]; ok {
			v.Resumed = append(v.Resumed, r.start.At.Sub(at))
			delete(deaths, r.start.Copy)
		}
		if r.died {
			deaths[r.start.Copy] = r.end
		}
	}
}
