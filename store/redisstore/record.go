package redisstore

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/fairlane/fairlane/store"
)

// A record's flags. lua/layout.lua describes the record.
const (
	flagKeyed = 1 << iota
	flagLatestWins
	flagHistory
	flagRetry
)

func entryFlags(e *store.Entry) byte {
	switch {
	case e.Message.Key == "":
		return 0
	case e.LatestWins:
		return flagKeyed | flagLatestWins
	}
	return flagKeyed
}

// appendContent appends the part of a record that never changes.
func appendContent(b []byte, m *store.Message) []byte {
	b = appendText(appendSorted(appendText(b, m.Key), int64(m.Stamp)), m.Kind)
	b = binary.AppendUvarint(appendVarText(b, m.ID), uint64(len(m.Header)))
	for name, value := range m.Header {
		b = appendVarText(appendVarText(b, name), value)
	}
	return append(b, m.Body...)
}

// contentSize is about how much appendContent appends.
func contentSize(m *store.Message) int {
	size := 16 + len(m.Key) + len(m.Kind) + len(m.ID) + len(m.Body)
	for name, value := range m.Header {
		size += len(name) + len(value) + 4
	}
	return size
}

// decodeRecord reads a tenant's message as it is at now.
func decodeRecord(tenant, record string, now time.Duration) (store.Delivery, error) {
	r := reader{rest: record}
	d := store.Delivery{Message: store.Message{Tenant: tenant, Attempt: 1}}
	m := &d.Message
	flags, due := r.uint(1), r.time()
	if flags >= 2*flagRetry {
		return d, fmt.Errorf("redisstore: a record has flags %#x: %w", flags, store.ErrVersion)
	}
	if flags&flagHistory != 0 {
		m.Attempt, d.Crashes, due = r.int(4), r.int(1), r.time()
		if first := r.time(); first > 0 {
			d.Age = max(now-first, 0)
		}
	}
	d.Waited = max(now-due, 0)
	m.Key, m.Stamp, m.Kind, m.ID = r.text(), store.Stamp(r.sorted()), r.text(), r.varText()
	for n := r.varint(); n > 0 && r.err == nil; n-- {
		if m.Header == nil {
			m.Header = map[string]string{}
		}
		name := r.varText()
		m.Header[name] = r.varText()
	}
	if r.rest != "" {
		m.Body = []byte(r.rest)
	}
	return d, r.err
}

// appendPlanPlace appends the start of a plan, by which plans are indexed.
func appendPlanPlace(b []byte, lookedUp bool, v store.Version) []byte {
	return appendSorted(appendSorted(append(b, boolByte(lookedUp)), v.Revision), int64(v.At))
}

const planPlaceSize = 17

// encodePlan returns "" for no plan.
func encodePlan(p *store.Plan) string {
	if p == nil {
		return ""
	}
	b := appendPlanPlace(make([]byte, 0, 96), p.LookedUp, p.Version)
	for _, n := range []int{max(p.Share, 1), max(p.Weight, 1), p.MaxInFlight, p.MaxBacklog} {
		b = appendUint32(b, n)
	}
	for _, rate := range []store.Rate{p.Rate, p.RetryRate} {
		burst := float64(rate.Burst)
		if rate.PerSecond == 0 || math.IsInf(rate.PerSecond, 1) {
			burst = rate.PerSecond
		}
		b = appendFloat(appendFloat(b, rate.PerSecond), burst)
	}
	return string(append(b, p.Tier...))
}

func decodePlan(raw string) (store.Plan, error) {
	r := reader{rest: raw}
	rate := func() store.Rate {
		perSecond, burst := r.float(), r.float()
		if math.IsInf(burst, 1) {
			burst = 0
		}
		return store.Rate{PerSecond: perSecond, Burst: int(burst)}
	}
	p := store.Plan{
		LookedUp: r.uint(1) == 1, Version: store.Version{Revision: r.sorted(), At: store.Stamp(r.sorted())},
		Share: r.int(4), Weight: r.int(4), MaxInFlight: r.int(4), MaxBacklog: r.int(4), Rate: rate(), RetryRate: rate(),
	}
	p.Tier = r.rest
	return p, r.err
}

func boolByte(b bool) byte {
	if b {
		return 1
	}
	return 0
}
