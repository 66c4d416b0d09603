// Hello is the smallest use of Fairlane: a VIP's message passes a trial
// tenant's flood, which goes on at five a second.
package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store/memstore"
)

func main() {
	ctx, stop := context.WithTimeout(context.Background(), time.Second)
	defer stop()

	plans, err := qos.NewPlans(qos.PlanConfig{
		DefaultTier: "trial",
		Tiers:       map[string]qos.Tier{"vip": {Share: 9}, "trial": {Limits: qos.Limits{Rate: qos.PerSecond(5).Burst(1)}}},
		Tenants:     map[string]qos.Tenant{"A01": {Tier: "vip"}},
	})
	check(err)
	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: plans})
	check(err)
	check(d.Enqueue(ctx, slices.Repeat([]qos.Message{{Tenant: "A02", Body: []byte("flood")}}, 1000)...))
	check(d.Enqueue(ctx, qos.Message{Tenant: "A01", Key: "42", Body: []byte("update")}))
	check(d.Run(ctx, func(ctx context.Context, m qos.Message) error {
		fmt.Printf("%s: %s\n", m.Tenant, m.Body)
		return nil
	}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
