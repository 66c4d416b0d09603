// Package codel keeps an AMQP consumer's buffer short.
//
// A consumer with a prefetch of n holds up to n messages that no other
// consumer can reach. Enough of them must be under way to cover the round trip
// to the broker, and the rest only wait. No fixed n stays right: it is too
// small once the network slows, and too large once the handler does.
//
// [Wrap] puts the controlled-delay algorithm of RFC 8289 between the delivery
// channel and an existing loop. When messages have waited longer than a target
// for a whole interval, it hands some back with basic.nack, more and more
// often until the wait is short again:
//
//	buf, err := codel.Wrap(ctx, deliveries, codel.Config{
//		Target:   100 * time.Millisecond,
//		Interval: 20 * time.Millisecond,
//	})
//	if err != nil {
//		return err
//	}
//	for d := range buf.Deliveries() {
//		handle(d) // acks, as before
//	}
//
// [Consumer] removes the cause as well. It measures the round trip and the
// handling time and keeps the prefetch, its window, at what they call for, so
// that it seldom has to nack at all.
//
// Both need manual acknowledgements, and both reorder messages when they
// requeue. Package codeltest has a broker for unit tests, and package codelotel
// reports to OpenTelemetry.
package codel
