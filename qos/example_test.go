package qos_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
	"github.com/fairlane/fairlane/store/memstore"
)

func examplePlans() *qos.Plans {
	plans, err := qos.NewPlans(qos.PlanConfig{
		DefaultTier: "trial",
		Tiers: map[string]qos.Tier{
			"vip":   {Share: 9, Limits: qos.Limits{Rate: qos.PerSecond(200).Burst(50)}},
			"trial": {Share: 1, Limits: qos.Limits{Rate: qos.Per(600, time.Minute).Burst(3), MaxBacklog: 3}},
		},
		Tenants: map[string]qos.Tenant{
			"A01": {Tier: "vip"},
			"A03": {Tier: "vip", Limits: qos.Limits{Weight: 3}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	return plans
}

// A message that keeps failing is retried, and then goes to the sink. The next
// change to the same resource waits for it.
func ExampleDispatcher_Run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	d, err := qos.NewDispatcher(qos.Config{
		Store: memstore.NewQueue(),
		Plans: examplePlans(),
		Retry: retry.Backoff{Retries: 2, Initial: time.Millisecond},
		Sink: retry.SinkFunc(func(_ context.Context, f retry.Final) error {
			fmt.Printf("final: %s: %v\n", f.Job.Body, f.Failure.Err)
			return nil
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	err = d.Enqueue(ctx,
		qos.Message{Tenant: "A01", Kind: "update", Key: "42", Body: []byte("broken")},
		qos.Message{Tenant: "A01", Kind: "update", Key: "42", Body: []byte("mended")},
	)
	if err != nil {
		log.Fatal(err)
	}
	err = d.Run(ctx, func(_ context.Context, m qos.Message) error {
		fmt.Printf("attempt %d: %s\n", m.Attempt, m.Body)
		if string(m.Body) == "broken" {
			return errors.New("cannot index it")
		}
		stop()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// attempt 1: broken
	// attempt 2: broken
	// attempt 3: broken
	// final: broken: cannot index it
	// attempt 1: mended
}

// Three changes to two resources become one call with two messages.
func ExampleDispatcher_RunBatch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: examplePlans(), LatestWins: true})
	if err != nil {
		log.Fatal(err)
	}
	err = d.Enqueue(ctx,
		qos.Message{Tenant: "A01", Key: "1", Body: []byte("draft")},
		qos.Message{Tenant: "A01", Key: "2", Body: []byte("other")},
		qos.Message{Tenant: "A01", Key: "1", Body: []byte("published")},
	)
	if err != nil {
		log.Fatal(err)
	}
	bulk := func(_ context.Context, msgs []qos.Message) []error {
		for _, m := range msgs {
			fmt.Printf("%s = %s\n", m.Key, m.Body)
		}
		stop()
		return nil
	}
	err = d.RunBatch(ctx, qos.BatchConfig{Size: 500, Wait: 20 * time.Millisecond}, bulk)
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 1 = published
	// 2 = other
}

func ExampleDispatcher_Enqueue() {
	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: examplePlans()})
	if err != nil {
		log.Fatal(err)
	}
	msgs := []qos.Message{{Tenant: "A02"}, {Tenant: "A02"}, {Tenant: "A02"}, {Tenant: "A02"}, {Tenant: "A01"}}
	err = d.Enqueue(context.Background(), msgs...)
	if partial, ok := errors.AsType[*qos.PartialError](err); ok {
		for _, r := range partial.Refused {
			fmt.Println(r.Index, msgs[r.Index].Tenant, errors.Is(r.Err, qos.ErrBacklogFull))
		}
	}
	// Output: 3 A02 true
}

func ExamplePlans_Resolve() {
	for _, tenant := range []string{"A02", "A03"} {
		plan, err := examplePlans().Resolve(context.Background(), tenant)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s is %s: rate %v (%s), weight %d (%s)\n",
			tenant, plan.Tier, plan.Limits.Rate, plan.From.Rate, plan.Limits.Weight, plan.From.Weight)
	}
	// Output:
	// A02 is trial: rate 600/min burst 3 (default_tier), weight 1 (built_in)
	// A03 is vip: rate 200/s burst 50 (tier), weight 3 (tenant)
}

func ExampleLimiter() {
	plans, err := qos.NewPlans(qos.PlanConfig{
		DefaultTier: "trial",
		Tiers:       map[string]qos.Tier{"trial": {Limits: qos.Limits{Rate: qos.Per(1, time.Hour)}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter := qos.NewLimiter(plans)
	for range 2 {
		ok, retryAfter := limiter.Allow(context.Background(), "A02")
		fmt.Println(ok, retryAfter.Round(time.Hour))
	}
	// Output:
	// true 0s
	// false 1h0m0s
}
