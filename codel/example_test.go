package codel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/codel/codeltest"
)

func ExampleWrap() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := codeltest.NewBroker() // in place of RabbitMQ
	defer broker.Close()
	broker.Queue("jobs").Publish([]byte("resize photo 7"))

	conn, err := broker.Dial(ctx)
	if err != nil {
		log.Fatal(err)
	}
	ch, err := conn.Channel()
	if err != nil {
		log.Fatal(err)
	}
	defer ch.Close()
	if err := ch.Qos(51, 0, false); err != nil {
		log.Fatal(err)
	}
	deliveries, err := ch.Consume("jobs", "", false, false, false, false, nil)
	if err != nil {
		log.Fatal(err)
	}

	buf, err := codel.Wrap(ctx, deliveries, codel.Config{Target: 100 * time.Millisecond, Interval: 20 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	for d := range buf.Deliveries() {
		fmt.Printf("%s\n", d.Body)
		if err := d.Ack(false); err != nil {
			log.Print(err)
		}
		stop() // there is only the one
	}
	// Output: resize photo 7
}

func ExampleConsumer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := codeltest.NewBroker()
	defer broker.Close()
	broker.Queue("jobs").Publish([]byte("resize photo 7"))
	dial := broker.Dial // for RabbitMQ, a function that returns amqp.Dial(url)

	handle := func(ctx context.Context, d amqp.Delivery) {
		fmt.Printf("%s\n", d.Body)
		if err := d.Ack(false); err != nil {
			log.Print(err)
		}
		stop() // there is only the one
	}

	consumer, err := codel.NewConsumer(codel.ConsumerConfig{
		Config:  codel.Config{Target: 100 * time.Millisecond, Interval: 20 * time.Millisecond},
		Queue:   "jobs",
		Dial:    dial,
		Workers: 8,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Run(ctx, handle); err != nil {
		log.Fatal(err)
	}

	fmt.Println("acked:", broker.Queue("jobs").Counts().Acked)
	// Output:
	// resize photo 7
	// acked: 1
}

func ExamplePrefetch() {
	fmt.Println(codel.Prefetch(100*time.Millisecond, 4*time.Millisecond))
	// Output: 26
}
