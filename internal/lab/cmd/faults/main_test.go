package main

import (
	"bytes"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/lab/history"
	"github.com/fairlane/fairlane/internal/testserver"
)

func TestMain(m *testing.M) {
	playRole()
	os.Exit(testserver.Main(m).Run())
}

// The trials spend their time waiting, so they all run at once, whatever -parallel is.
func TestOnRealProcesses(t *testing.T) {
	broker := testserver.SharedRabbitMQ(t)
	testserver.SharedRedis(t) // to skip if there is none
	c := &campaign{seed: 1, broker: func() (*testserver.RabbitMQ, error) { return broker, nil }}
	var trials sync.WaitGroup
	defer trials.Wait()
	try := func(name string, o options, check func(*testing.T, result)) {
		trials.Go(func() {
			t.Run(name, func(t *testing.T) {
				o.quick = true
				chosen, err := o.chosen()
				require.NoError(t, err)
				s := chosen[0]
				s.messageRate /= 2 // the race detector is slow
				r, err := c.try(t.Context(), s)
				require.NoError(t, err)
				check(t, r)
			})
		})
	}
	for _, name := range []string{"cluster", "poison"} {
		try(name+" keeps every promise", options{only: name}, func(t *testing.T, r result) {
			assert.True(t, r.passed(), "%+v", r)
			assert.Positive(t, r.Faults)
			assert.Positive(t, r.Accepted)
		})
	}
	for _, s := range []sabotage{breakAck, breakOrder, breakGuard} {
		try("a broken "+string(s)+" is caught", options{sabotage: string(s)}, func(t *testing.T, r result) {
			assert.Positive(t, proofs[s].count(r.Verdict))
			assert.False(t, r.passed())
		})
	}
}

func TestJSONHasTheNamedFields(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, result{name: "x", Verdict: history.Verdict{
		Faults: 1, Accepted: 2, Lost: 3, Duplicates: 4, OutOfOrder: 5, StaleOverwrites: 6, OverRate: 7,
	}}.printJSON(&out))
	assert.JSONEq(t, `{"name":"x","faults":1,"accepted":2,"lost":3,"duplicates":4,"out_of_order":5,"stale_overwrites":6,"over_rate":7}`, out.String())
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		`-only "nosuch"`:   {only: "workers,nosuch"},
		`-only "kafka"`:    {only: "kafka", quick: true},
		`-break "nosuch"`:  {sabotage: "nosuch"},
		"-soak needs":      {soak: warmUp},
		"does not go with": {soak: minSoak, quick: true},
	} {
		_, err := o.chosen()
		assert.ErrorContains(t, err, want)
	}
}

func TestGrowthIsToldFromNoise(t *testing.T) {
	g := gauge{noise: 2}
	_, _, flat := g.growth([]int{50, 52, 49, 51, 90, 50, 53, 200, 51})
	assert.True(t, flat)
	_, _, flat = g.growth([]int{50, 52, 54, 56, 58, 60, 62, 64, 66})
	assert.False(t, flat)
}
