package main

import (
	"bufio"
	"context"
	"io"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fairlane/fairlane/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAChangeTravelsFromRabbitMQThroughRedisToTheHandler(t *testing.T) {
	broker, redis := testserver.NewRabbitMQ(t), testserver.NewRedis(t)
	conn, err := amqp.Dial(broker.URL)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	_, err = ch.QueueDeclare("changes", true, false, false, false, nil)
	require.NoError(t, err)
	for _, body := range []string{"not JSON", `{"op":"update","adminId":"A01","id":42}`} {
		require.NoError(t, ch.Publish("", "changes", false, false, amqp.Publishing{Body: []byte(body)}))
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		defer out.Close()
		done <- run(ctx, broker.URL, redis.Addr, "../pipeline/plans.yaml", out)
	}()
	line, _ := bufio.NewReader(printed).ReadString('\n')
	assert.Equal(t, "tenant \"A01\": \"update\" \"42\"\n", line)
	parked, err := ch.Consume("changes.parked", "", true, false, false, false, nil)
	require.NoError(t, err)
	assert.Equal(t, "not JSON", string((<-parked).Body))
	stop()
	assert.NoError(t, <-done)
}
