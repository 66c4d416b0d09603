package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store/memstore"
)

const (
	traceWorkers = 4
	// closer is how much the gaps between arrivals shrink, to make workers scarce.
	closer = 3.7
	// longestTrace bounds a trace's times, in milliseconds: a day.
	longestTrace = 24 * 60 * 60 * 1000
)

// An arrival is one message of a trace, with its time already brought closer.
type arrival struct {
	at, work time.Duration
	tenant   string
}

func loadTrace(path string) ([]arrival, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	trace, err := readTrace(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

// readTrace returns the arrivals in order of time. Other fields than at_ms,
// tenant and work_ms are ignored: every message succeeds, and none has a key.
func readTrace(r io.Reader) ([]arrival, error) {
	var trace []arrival
	lines := bufio.NewScanner(r)
	for n := 1; lines.Scan(); n++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		record := struct {
			At     float64 `json:"at_ms"`
			Work   float64 `json:"work_ms"`
			Tenant string  `json:"tenant"`
		}{At: -1, Work: -1}
		if err := json.Unmarshal(line, &record); err != nil {
			return nil, fmt.Errorf("line %d: %w", n, err)
		}
		if record.Tenant == "" || min(record.At, record.Work) < 0 || max(record.At, record.Work) > longestTrace {
			return nil, fmt.Errorf("line %d: it needs a tenant, and at_ms and work_ms from 0 to %d", n, longestTrace)
		}
		const ms = float64(time.Millisecond)
		trace = append(trace, arrival{time.Duration(record.At * ms / closer), time.Duration(record.Work * ms), record.Tenant})
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(trace) == 0 {
		return nil, errors.New("the trace is empty")
	}
	slices.SortStableFunc(trace, func(a, b arrival) int { return cmp.Compare(a.at, b.at) })
	return trace, nil
}

// modest returns the tenants that ask for no more than their max-min share of
// the worker time that there is between the first arrival and the last.
func modest(trace []arrival) map[string]bool {
	demands := map[string]float64{}
	for _, a := range trace {
		demands[a.tenant] += a.work.Seconds()
	}
	span := trace[len(trace)-1].at - trace[0].at
	share := maxMinShare(slices.Collect(maps.Values(demands)), traceWorkers*span.Seconds())
	below := map[string]bool{}
	for tenant, demand := range demands {
		if demand <= share {
			below[tenant] = true
		}
	}
	return below
}

// replay gives the median wait of the modest tenants' messages, pooled. It runs
// a real dispatcher on memstore in virtual time. Real time would take minutes,
// and compressing it would change the trace beside the scheduler's constants.
func (l *lab) replay(ctx context.Context) (figures, error) {
	pooled := modest(l.trace)
	if len(pooled) == 0 {
		return figures{}, errors.New("no tenant of the trace is below its max-min share")
	}
	of := func(open func() (queue, error)) trial {
		return func(int) (wait float64, err error) {
			// Only a test can make a bubble. Nothing here reports through this one.
			synctest.Test(new(testing.T), func(*testing.T) {
				var q queue
				if q, err = open(); err == nil {
					wait, err = medianWait(ctx, q, l.trace, pooled)
				}
			})
			return wait, err
		}
	}
	f, err := l.inTurn(
		of(func() (queue, error) { return newDispatcher(memstore.NewQueue(), traceWorkers, qos.Limits{}) }),
		of(func() (queue, error) { return newFIFO(traceWorkers), nil }),
	)
	f.note = fmt.Sprintf("%d tenants below their share; memstore in virtual time", len(pooled))
	return f, err
}

func medianWait(ctx context.Context, q queue, trace []arrival, pooled map[string]bool) (seconds float64, err error) {
	t, began, waits := newTally(len(trace)), time.Now(), make([]time.Duration, len(trace))
	handle := func(n int) {
		if 0 <= n && n < len(trace) {
			waits[n] = time.Since(began) - trace[n].at
			time.Sleep(trace[n].work)
		}
		t.mark(n)
	}
	send := func(ctx context.Context) error {
		longest := patience
		for n, a := range trace {
			time.Sleep(a.at - time.Since(began))
			m := newMessage(n, "")
			m.Tenant, longest = a.tenant, max(longest, a.work+patience)
			if err := q.enqueue(ctx, m); err != nil {
				return err
			}
		}
		return t.await(ctx, longest)
	}
	if _, err := t.consume(ctx, func(ctx context.Context) error { return q.run(ctx, handle) }, send); err != nil {
		return 0, err
	}
	var pool []float64
	for n, a := range trace {
		if pooled[a.tenant] {
			pool = append(pool, waits[n].Seconds())
		}
	}
	return median(pool), nil
}
