package unittest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/retry"
)

// Plans are plain values, so a test needs no dispatcher to check them.
func Example_plans() {
	file, err := planfile.Open(planfile.Config{Path: "plans.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	for _, tenant := range []string{"A01", "someone new"} {
		plan, err := file.Plans().Resolve(context.Background(), tenant)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s, %v\n", tenant, plan.Tier, plan.Limits.Rate)
	}
	// Output:
	// A01: vip, 200/s
	// someone new: trial, 60/min burst 10
}

// A policy says how long it would wait, without waiting.
func Example_retryRules() {
	file, err := planfile.Open(planfile.Config{Path: "plans.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	for _, tier := range []string{"vip", "trial"} {
		wait, again := file.Retry().Next(retry.Failure{Tier: tier, Reason: retry.ReasonTimeout, Attempt: 3})
		fmt.Println(tier, wait, again)
	}
	// Output:
	// vip 4s true
	// trial 0s false
}
