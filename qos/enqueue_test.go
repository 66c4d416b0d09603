package qos_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/qos"
)

func TestEnqueueTakesEachLimitAndRefusesMoreByName(t *testing.T) {
	text := func(n int) string { return strings.Repeat("\xff", n) }
	for field, c := range map[string]struct {
		limit int
		of    func(n int) qos.Message
	}{
		"Tenant": {256, func(n int) qos.Message { return qos.Message{Tenant: text(n)} }},
		"Kind":   {256, func(n int) qos.Message { return qos.Message{Tenant: "a", Kind: text(n)} }},
		"ID":     {256, func(n int) qos.Message { return qos.Message{Tenant: "a", ID: text(n)} }},
		"Key":    {1024, func(n int) qos.Message { return qos.Message{Tenant: "a", Key: text(n)} }},
		"Body":   {256 << 10, func(n int) qos.Message { return qos.Message{Tenant: "a", Body: make([]byte, n)} }},
		"Header": {64<<10 - 2, func(n int) qos.Message { return qos.Message{Tenant: "a", Header: map[string]string{"h": text(n)}} }},
	} {
		s := newScene(t, qos.Config{})
		s.put(c.of(c.limit))
		for _, n := range []int{c.limit + 1, 32 << 20} {
			m, before := c.of(n), allocated()
			err := s.Enqueue(t.Context(), m)
			assert.Less(t, allocated()-before, uint64(1<<20), "it is refused without being copied")
			assert.ErrorIs(t, err, qos.ErrTooLarge)
			assert.ErrorContains(t, err, field)
		}
	}
}

func TestEnqueueSaysWhichWereRefused(t *testing.T) {
	var hooked []string
	s := newScene(t, qos.Config{
		Plans: newPlans(t, twoTiers(qos.Limits{MaxBacklog: 1})),
		Hooks: qos.Hooks{Refused: func(m qos.Message, _ error) { hooked = append(hooked, m.ID) }},
	})
	err := s.Enqueue(t.Context(),
		qos.Message{ID: "0"}, qos.Message{ID: "1", Tenant: "a"}, qos.Message{ID: "2", Tenant: "a"},
		qos.Message{ID: "3"}, qos.Message{ID: "4", Tenant: "vip"}, qos.Message{ID: "5", Tenant: "a"})
	var partial *qos.PartialError
	require.ErrorAs(t, err, &partial)
	got := map[int]error{}
	for _, r := range partial.Refused {
		got[r.Index] = r.Err
	}
	assert.Equal(t, map[int]error{0: qos.ErrNoTenant, 2: qos.ErrBacklogFull, 3: qos.ErrNoTenant, 5: qos.ErrBacklogFull}, got)
	assert.Equal(t, []string{"0", "2", "3", "5"}, hooked)
}

func TestEnqueueGivesRisingStampsAndDistinctIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // where the clock stands still
		s := newScene(t, qos.Config{Workers: 1})
		s.flood("a", 3)
		s.flood("a", 3)
		s.play(time.Second, taking(0))
		ids := map[string]bool{}
		for i, a := range s.of("a") {
			assert.EqualValues(t, s.began.UnixNano()+int64(i), a.Message.Stamp)
			ids[a.Message.ID] = true
		}
		assert.Len(t, ids, 6)
	})
}
