package listener_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/qos/listener"
)

// sized returns a change in which one of the message's fields has n bytes.
func sized(field string, n int) string {
	const form = `{"adminId":"%s","op":"%s","id":"%s","text":"%s"}`
	parts := map[string]string{"Tenant": "t", "Kind": "k", "Key": field}
	if field == "Body" {
		n -= len(fmt.Sprintf(form, "t", "k", field, ""))
	}
	parts[field] = strings.Repeat("x", n)
	return fmt.Sprintf(form, parts["Tenant"], parts["Kind"], parts["Key"], parts["Body"])
}

func TestAMessageAtALimitRunsAndOnePastItIsParkedWhole(t *testing.T) {
	conn := dial(t, testserver.SharedRabbitMQ(t).URL)
	q, d := newQueue(conn, nil), onRedis(t, redisClient(t))
	parked := newQueue(conn, nil)
	start(t, q.consume(must(conn.Channel())), listener.Config{Enqueue: d.Enqueue, Decode: decodeChange, Sink: must(listener.Park(conn, parked.name))})
	refused := parked.consume(parked.ch)

	for field, limit := range map[string]int{"Tenant": 256, "Kind": 256, "Key": 1024, "Body": 256 << 10} {
		for _, n := range []int{limit + 1, 2 << 20} {
			body := sized(field, n)
			q.publish(body)
			select {
			case got := <-refused:
				assert.Len(t, got.Body, len(body))
				assert.Equal(t, "overflow", got.Headers["fairlane-reason"])
				assert.Contains(t, got.Headers["fairlane-error"], fmt.Sprintf("%s has %d bytes, and the limit is %d", field, n, limit))
			case <-time.After(time.Minute):
				require.FailNow(t, "not parked", "%s of %d bytes", field, n)
			}
		}

		q.publish(sized(field, limit))
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		var got qos.Message
		require.NoError(t, d.Run(ctx, func(_ context.Context, m qos.Message) error {
			got = m
			stop()
			return nil
		}))
		stop()
		assert.Len(t, map[string]string{"Tenant": got.Tenant, "Kind": got.Kind, "Key": got.Key, "Body": string(got.Body)}[field], limit)
	}
}
