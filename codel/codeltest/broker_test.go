package codeltest_test

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fairlane/fairlane/codel/codeltest"
)

// The tests of package codel run on this broker and on RabbitMQ alike. These
// cover what they do not reach.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withChannel runs test in virtual time, with a queue "q" declared with args.
func withChannel(t *testing.T, args amqp.Table, test func(*testing.T, *codeltest.Broker, *amqp.Channel)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := codeltest.NewBroker()
		defer b.Close()
		conn, err := amqp.DialConfig("amqp://codeltest", amqp.Config{Dial: b.DialNet})
		require.NoError(t, err)
		ch, err := conn.Channel()
		require.NoError(t, err)
		_, err = ch.QueueDeclare("q", true, false, false, false, args)
		require.NoError(t, err)
		test(t, b, ch)
	})
}

func consume(t *testing.T, ch *amqp.Channel, prefetch int) <-chan amqp.Delivery {
	t.Helper()
	require.NoError(t, ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume("q", "", false, false, false, false, nil)
	require.NoError(t, err)
	return deliveries
}

func TestMessageSurvivesRequeuesUpToTheDeliveryLimit(t *testing.T) {
	args := amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": 3,
		"ignored": []any{1.5}, "float": float32(1), "none": nil, "time": time.Unix(1, 0), "decimal": amqp.Decimal{},
	}
	withChannel(t, args, func(t *testing.T, b *codeltest.Broker, ch *amqp.Channel) {
		sent := amqp.Publishing{
			ContentType: "text/plain", ContentEncoding: "gzip", MessageId: "租户",
			Headers: amqp.Table{"tenant": "a"}, Body: bytes.Repeat([]byte("0123456789"), 30_000),
		}
		require.NoError(t, ch.Publish("", "q", false, false, sent))
		deliveries := consume(t, ch, 1)
		for count := range int64(4) {
			d := <-deliveries
			if count > 0 {
				sent.Headers["x-delivery-count"] = count
			}
			got := amqp.Publishing{
				ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, MessageId: d.MessageId, Headers: d.Headers, Body: d.Body,
			}
			assert.Equal(t, sent, got)
			assert.Equal(t, count > 0, d.Redelivered)
			require.NoError(t, d.Reject(true))
		}
		synctest.Wait()
		assert.Equal(t, codeltest.Counts{Consumers: 1, Published: 1, Requeued: 3, Dropped: 1}, b.Queue("q").Counts())
	})
}

func TestRequeuedMessagesReturnToTheirPlace(t *testing.T) {
	withChannel(t, nil, func(t *testing.T, b *codeltest.Broker, ch *amqp.Channel) {
		b.Queue("q").Publish([]byte("a"), []byte("b"), []byte("c"))
		deliveries := consume(t, ch, 2)
		first, second := <-deliveries, <-deliveries
		require.NoError(t, ch.Cancel(first.ConsumerTag, false))
		require.NoError(t, second.Nack(false, true))
		require.NoError(t, first.Nack(false, true))
		deliveries = consume(t, ch, 0)
		for _, want := range []string{"a", "b", "c"} {
			assert.Equal(t, want, string((<-deliveries).Body))
		}
	})
}

func TestSecondAckClosesTheChannel(t *testing.T) {
	withChannel(t, nil, func(t *testing.T, b *codeltest.Broker, ch *amqp.Channel) {
		b.Queue("q").Publish(nil, nil)
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		d := <-consume(t, ch, 0)
		require.NoError(t, d.Ack(false))
		require.NoError(t, d.Ack(false))
		assert.Equal(t, amqp.PreconditionFailed, (<-closed).Code)
		assert.Equal(t, codeltest.Counts{Ready: 1, Published: 2, Acked: 1, Requeued: 1}, b.Queue("q").Counts())
	})
}

func TestDelayIsEachWayAndAnIdleConnectionLasts(t *testing.T) {
	withChannel(t, nil, func(t *testing.T, b *codeltest.Broker, ch *amqp.Channel) {
		b.SetDelay(50 * time.Millisecond)
		time.Sleep(time.Hour)
		start := time.Now()
		require.NoError(t, ch.Qos(1, 0, false))
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}

func TestWhatIsMissingSaysSo(t *testing.T) {
	withChannel(t, nil, func(t *testing.T, _ *codeltest.Broker, ch *amqp.Channel) {
		assert.ErrorContains(t, ch.Tx(), "NOT_IMPLEMENTED")
	})
}

// FuzzFrames sends methods, headers and bodies of any content on an open
// channel. The broker must neither panic nor lose count of a message.
func FuzzFrames(f *testing.F) {
	const (
		consume = "\x01\x10\x00\x3c\x00\x14\x00\x00\x01q\x01c\x00\x00\x00\x00\x00\x00"
		nack    = "\x01\x0d\x00\x3c\x00\x78\x00\x00\x00\x00\x00\x00\x00\x01\x02"
		publish = "\x01\x09\x00\x3c\x00\x28\x00\x00\x00\x01q"
		header  = "\x02\x0e\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00"
		declare = "\x01\x11\x00\x32\x00\x0a\x00\x00\x01r\x00\x00\x00\x00\x04\x01at\x01"
	)
	f.Add([]byte(consume + nack))
	f.Add([]byte(declare + publish + header + "\x03\x01x"))
	f.Fuzz(func(t *testing.T, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			b := codeltest.NewBroker()
			q := b.Queue("q")
			q.Publish(nil, nil)
			conn, err := b.DialNet("", "")
			require.NoError(t, err)
			go func() { _, _ = io.Copy(io.Discard, conn) }()

			// The script is a run of: kind of frame, length, payload.
			wire := []byte("AMQP\x00\x00\x09\x01")
			for rest := append([]byte("\x01\x04\x00\x14\x00\x0a"), script...); len(rest) >= 2; {
				size := min(int(rest[1]), len(rest)-2)
				wire = append(wire, rest[0], 0, 1, 0, 0, 0, byte(size))
				wire = append(append(wire, rest[2:2+size]...), 0xCE)
				rest = rest[2+size:]
			}
			_, _ = conn.Write(append(wire, script...)) // the broker may hang up
			synctest.Wait()
			b.Close()
			c := q.Counts()
			assert.Zero(t, c.Unacked)
			assert.LessOrEqual(t, c.Ready+c.Acked+c.Dropped, c.Published)
		})
	})
}
