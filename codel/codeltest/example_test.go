package codeltest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/codel"
	"github.com/fairlane/fairlane/codel/codeltest"
)

func Example() {
	broker := codeltest.NewBroker()
	defer broker.Close()
	jobs := broker.Queue("jobs")
	jobs.Publish([]byte("one"), []byte("two"), []byte("three"))

	conn, err := broker.Dial(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	ch, err := conn.Channel()
	if err != nil {
		log.Fatal(err)
	}
	if err := ch.Qos(2, 0, false); err != nil {
		log.Fatal(err)
	}
	deliveries, err := ch.Consume("jobs", "", false, false, false, false, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %+v\n", (<-deliveries).Body, jobs.Counts())
	// Output: one {Ready:1 Unacked:2 Consumers:1 Published:3 Acked:0 Requeued:0 Dropped:0}
}

func TestSlowHandlerLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := codeltest.NewBroker()
		defer broker.Close()
		broker.SetDelay(50 * time.Millisecond)
		jobs := broker.Queue("jobs")
		jobs.Publish(make([][]byte, 100)...)

		consumer, err := codel.NewConsumer(codel.ConsumerConfig{
			Config: codel.Config{Target: time.Second, Interval: time.Second},
			Queue:  "jobs",
			Dial:   broker.Dial,
		})
		require.NoError(t, err)
		ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
		defer stop()
		require.NoError(t, consumer.Run(ctx, func(_ context.Context, d amqp.Delivery) {
			time.Sleep(time.Second)
			_ = d.Ack(false)
		}))
		require.Equal(t, 100, jobs.Counts().Acked)
	})
}
