package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/redo"
)

var full = flag.Bool("full", false, "make 50,000 writes to 2,000 resources, and keep OpenSearch stopped for 20 s")

const tenants, writers = 20, 10

type key struct{ tenant, id string }

// A writer has resources of its own and writes one at a time, so it knows which
// write is the newest without asking the service or reading a stamp.
type writer struct {
	*service
	random       *rand.Rand
	keys         []key
	made, toMake int

	newest   map[key]int // the write's number; a deleted resource is absent
	kept     []string    // the ids in 202 answers
	confirms []*amqp.DeferredConfirmation
}

func (w *writer) writeOne() {
	// Resources drop out one by one, so that some have their last write in each phase.
	open := len(w.keys) - len(w.keys)*w.made/w.toMake
	k := w.keys[w.random.IntN(open)]
	w.made++
	op, method, body := "update", http.MethodPut, fmt.Sprintf("{\n\"n\": %d\n}", w.made)
	w.newest[k] = w.made
	if w.random.IntN(4) == 0 {
		op, method, body = "delete", http.MethodDelete, ""
		delete(w.newest, k)
	}
	if w.random.IntN(2) == 0 {
		w.confirms = append(w.confirms, w.publish(change(k.tenant, op, k.id, time.Now(), body)))
		return
	}
	for range 100 {
		switch status, reply := w.resource(method, k.tenant, k.id, body); status {
		case http.StatusNoContent:
			return
		case http.StatusAccepted:
			var answer struct{ ID string }
			assert.NoError(w.tb, json.Unmarshal([]byte(reply), &answer))
			w.kept = append(w.kept, answer.ID)
			return
		case http.StatusServiceUnavailable: // Kafka was too slow to keep it
		default:
			assert.Fail(w.tb, "a write was refused", "%d %s", status, reply)
			return
		}
	}
	assert.Fail(w.tb, "a write was never accepted")
}

func TestIndexEndsWithTheNewestWrites(t *testing.T) {
	opt := defaults(t)
	engine := testserver.SharedOpenSearch(t) // no other test runs while it is stopped
	wire := testserver.NewProxy(t, engine.Addr)
	writes, resources, stopped := 2000, 200, 3*time.Second
	stop, restart := wire.Refuse, wire.Accept // a restart alone takes longer than all the rest
	if *full {
		writes, resources, stopped = 50_000, 2000, 20*time.Second
		stop, restart = func() { require.NoError(t, engine.Stop()) }, engine.Restart
	}
	// These retries are spent in half a second, should the outage use any up.
	limits, _, _ := strings.Cut(string(builtInPlans), "\nretry:")
	opt.plans = filepath.Join(t.TempDir(), "plans.yaml")
	require.NoError(t, os.WriteFile(opt.plans, []byte(limits+"\nretry: [{retries: 8, initial: 50ms, max: 50ms}]\n"), 0o600))
	sabotage := newSaboteur(t, "http://"+wire.Addr)
	broker, redis := testserver.NewProxy(t, testserver.SharedRabbitMQ(t).Addr), testserver.NewProxy(t, testserver.SharedRedis(t).Addr)
	opt.opensearch, opt.amqp, opt.redis = sabotage.url, testserver.AMQPURL(broker.Addr), "redis://"+redis.Addr
	s := start(t, opt)

	crew := make([]*writer, writers)
	for i := range crew {
		crew[i] = &writer{service: s, random: rand.New(rand.NewPCG(1, uint64(i))), toMake: writes / writers, newest: map[key]int{}}
	}
	for n := range resources {
		w := crew[n/tenants%writers]
		w.keys = append(w.keys, key{fmt.Sprintf("A%02d", n%tenants), fmt.Sprint(n / tenants)})
	}
	// phase writes up to a percentage of all, beside whatever else happens.
	phase := func(percent int, meanwhile func()) {
		var writing sync.WaitGroup
		defer writing.Wait()
		for _, w := range crew {
			writing.Go(func() {
				for w.made < w.toMake*percent/100 {
					w.writeOne()
				}
			})
		}
		meanwhile()
	}

	phase(20, func() {})
	phase(30, redis.Cut)
	phase(40, func() {})
	var down time.Time
	phase(50, func() { stop(); down = time.Now() })
	phase(60, broker.Cut)
	phase(80, func() {
		time.Sleep(time.Until(down.Add(stopped))) // the outage's length
		require.NoError(t, restart())
		t.Logf("OpenSearch was unavailable for %.0f s", time.Since(down).Seconds())
	})
	phase(100, func() {})

	want, kept, published := map[key]int{}, []string{}, 0
	for _, w := range crew {
		maps.Copy(want, w.newest)
		for _, confirm := range w.confirms {
			require.True(t, confirm.Wait())
		}
		kept, published = append(kept, w.kept...), published+len(w.confirms)
	}
	s.drain()
	await(t, "every replay", func() bool {
		ended := s.log.outcomes()
		return !slices.ContainsFunc(kept, func(id string) bool { return ended[id] == "" })
	})
	assert.Zero(t, s.finals("messages"), "final failures of changes")
	assert.Zero(t, s.finals("requests"), "final failures of requests")
	s.stop()
	for _, name := range []string{".changes", ".changes.parked"} {
		queue, err := s.broker.QueueDeclarePassive(s.name+name, true, false, false, false, nil)
		require.NoError(t, err)
		assert.Zero(t, queue.Messages, name)
	}

	got, wrong := readIndex(s), 0
	for _, w := range crew {
		for _, k := range w.keys {
			if got[k] != want[k] {
				wrong++
			}
		}
	}
	assert.Zero(t, wrong, "resources that differ from their newest write")
	assert.Equal(t, len(want), len(got), "resources in the index") //nolint:testifylint // Len would print them all

	outcomes := map[redo.Outcome]int{}
	for _, o := range s.log.outcomes() {
		outcomes[o]++
	}
	t.Logf("%d writes, %d as changes; %d requests kept, which ended as %v; %d bulk requests and %d items spoiled; %d of %d resources exist, %d wrong",
		writes, published, len(kept), outcomes, sabotage.requests.Load(), sabotage.items.Load(), len(got), resources, wrong)
	assert.Positive(t, outcomes[redo.OutcomeSuperseded], "no replay came after a newer write, so the run shows nothing")
}

// This is why a delete leaves a document behind.
func TestOpenSearchForgetsADeleteWhenItsShardReopens(t *testing.T) {
	s := &service{tb: t, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	index := fmt.Sprint("/", rand.Uint64())
	oldWrite := func() int {
		status, _ := s.direct(http.MethodPut, index+"/_doc/1?version_type=external&version=8", "{}")
		return status
	}
	s.direct(http.MethodPut, index, `{"settings": {"index.gc_deletes": "1d"}}`)
	s.direct(http.MethodDelete, index+"/_doc/1?version_type=external&version=9", "")
	require.Equal(t, http.StatusConflict, oldWrite())
	for _, step := range []string{"/_flush", "/_close", "/_open"} {
		status, reply := s.direct(http.MethodPost, index+step, "")
		require.Equal(t, http.StatusOK, status, reply)
	}
	assert.Equal(t, http.StatusCreated, oldWrite())
}

// readIndex returns each resource's write number, straight from OpenSearch.
func readIndex(s *service) map[key]int {
	s.direct(http.MethodPost, "/"+s.name+"/_refresh", "")
	status, reply := s.direct(http.MethodGet, "/"+s.name+"/_search?size=10000", "")
	require.Equal(s.tb, http.StatusOK, status, reply)
	var answer struct {
		Hits struct {
			Hits []struct {
				Source struct {
					Tenant, ID string
					Resource   struct{ N int }
				} `json:"_source"`
			}
		}
	}
	require.NoError(s.tb, json.Unmarshal([]byte(reply), &answer))
	got := map[key]int{}
	for _, h := range answer.Hits.Hits {
		if doc := h.Source; doc.Resource.N != 0 {
			require.NotContains(s.tb, got, key{doc.Tenant, doc.ID})
			got[key{doc.Tenant, doc.ID}] = doc.Resource.N
		}
	}
	return got
}
