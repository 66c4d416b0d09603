package codelotel_test

import (
	"fmt"
	"log"
	"time"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/codel/codelotel"
)

func ExampleHooks() {
	hooks, err := codelotel.Hooks(codelotel.Config{Queue: "jobs"})
	if err != nil {
		log.Fatal(err)
	}
	cfg := codel.Config{Target: 100 * time.Millisecond, Interval: 20 * time.Millisecond, Hooks: hooks}

	fmt.Println(cfg.Hooks.Delivered != nil) // pass cfg to Wrap, or put it in a ConsumerConfig
	// Output: true
}
