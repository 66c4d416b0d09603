package planfile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/store/memstore"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	file, err := planfile.Open(planfile.Config{Path: "testdata/plans.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	go planfile.Watch(ctx, file)

	d, err := qos.NewDispatcher(qos.Config{Store: memstore.NewQueue(), Plans: file.Plans(), Retry: file.Retry()})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Enqueue(ctx, qos.Message{Tenant: "A01"}))

	plan, _ := file.Plans().Resolve(ctx, "A01")
	fmt.Println(plan.Tier, plan.Limits.Rate, "from the", plan.From.Rate)
	// Output:
	// <nil>
	// vip 200/s burst 50 from the tier
}

func ExampleParse() {
	_, err := planfile.Parse([]byte(`default_tier: trial
tiers: {trial: {rate: 10/s}, vip: {rate: 200/s}}
tenants:
  A01: {tier: vpi}
`))
	fmt.Println(err)
	// Output: planfile: line 4: tier: unknown tier "vpi": the tiers are trial, vip
}
