// Worker is the data flow as it is wired in production: changes come from
// RabbitMQ, wait in Redis, and are handled fairly. Run as many as you like.
//
//	go run ./examples/worker -plans examples/pipeline/plans.yaml
//
// It reads messages like {"op":"update","adminId":"A01","id":42} from the queue
// "changes", and exits when the broker's connection is lost, to be restarted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
	"github.com/fairlane/fairlane/qos/planfile"
	"github.com/fairlane/fairlane/store/redisstore"
)

func main() {
	amqpURL := flag.String("amqp", "amqp://guest:guest@127.0.0.1:5672/", "RabbitMQ's `URL`")
	redisAddr := flag.String("redis", "127.0.0.1:6379", "Redis's `address`")
	plans := flag.String("plans", "plans.yaml", "the plans `file`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *amqpURL, *redisAddr, *plans, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, amqpURL, redisAddr, plansPath string, out io.Writer) error {
	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	defer client.Close()
	conn, err := amqp.Dial(amqpURL)
	if err != nil {
		return fmt.Errorf("connect to RabbitMQ: %w", err)
	}
	defer conn.Close()
	deliveries, err := consume(conn, "changes")
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	}
	index := func(_ context.Context, m qos.Message) error {
		_, err := fmt.Fprintf(out, "tenant %q: %q %q\n", m.Tenant, m.Kind, m.Key)
		return err
	}
	return serve(ctx, client, conn, deliveries, plansPath, index)
}

func consume(conn *amqp.Connection, queue string) (<-chan amqp.Delivery, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	if _, err := ch.QueueDeclare(queue, true, false, false, false, nil); err != nil {
		return nil, err
	}
	if err := ch.Qos(1000, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(queue, "", false, false, false, false, nil)
}

func serve(ctx context.Context, client *redis.Client, conn *amqp.Connection, deliveries <-chan amqp.Delivery,
	plansPath string, index qos.Handler,
) error {
	file, err1 := planfile.Open(planfile.Config{Path: plansPath})
	queue, err2 := redisstore.NewQueue(ctx, redisstore.QueueConfig{Client: client})
	decode, err3 := listener.JSON(listener.Fields{Tenant: "adminId", Kind: "op", Key: "id"})
	parked, err4 := listener.Park(conn, "changes.parked")
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	d, err := qos.NewDispatcher(qos.Config{Store: queue, Plans: file.Plans(), Retry: file.Retry(), Workers: 32})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { planfile.Watch(ctx, file) })
	wg.Go(func() { defer stop(); err = d.Run(ctx, index) })
	listenErr := listener.Run(ctx, deliveries, listener.Config{Enqueue: d.Enqueue, Decode: decode, Sink: parked})
	stop()
	wg.Wait()
	return errors.Join(listenErr, err)
}
