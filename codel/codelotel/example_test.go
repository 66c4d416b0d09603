package codelotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/codel/codelotel"
)

func ExampleHooks() {
	hooks, err := codelotel.Hooks(codelotel.Config{Queue: "jobs"})
	if err != nil {
		log.Fatal(err)
	}
	cfg := codel.Config{Target: 100 * time.Millisecond, Interval: 20 * time.Millisecond, Hooks: hooks}

	deliveries := make(chan amqp.Delivery, 1) // from Channel.Consume
	deliveries <- amqp.Delivery{Body: []byte("resize photo 7")}
	close(deliveries)
	buf, err := codel.Wrap(context.Background(), deliveries, cfg)
	if err != nil {
		log.Fatal(err)
	}
	for d := range buf.Deliveries() {
		fmt.Printf("%s\n", d.Body)
	}
	// Output: resize photo 7
}
