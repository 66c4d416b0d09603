package kafkastore_test

import (
	"context"
	"crypto/tls"
	"log"
	"os"

	"github.com/IBM/sarama"

	"github.com/fairlane/fairlane/store/kafkastore"
)

//nolint:testableexamples // it needs a broker
func ExampleNewLog() {
	ctx := context.Background()
	client := sarama.NewConfig()
	client.Net.TLS.Enable, client.Net.TLS.Config = true, &tls.Config{MinVersion: tls.VersionTLS13}
	client.Net.SASL.Enable, client.Net.SASL.User, client.Net.SASL.Password = true, "redo", os.Getenv("KAFKA_PASSWORD")
	cfg := kafkastore.Config{
		Brokers:   []string{os.Getenv("KAFKA_BROKER")},
		Client:    client,
		Dedicated: map[string]string{"A01": "a01"},
	}
	if err := kafkastore.CreateTopics(ctx, cfg); err != nil {
		log.Fatal(err)
	}
	requests, err := kafkastore.NewLog(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer requests.Close()
}
