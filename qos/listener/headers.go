package listener

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/retry"
)

var traceHeaders = []string{"traceparent", "tracestate", "baggage"}

// Headers returns a decoder that takes the fields from AMQP headers, and passes
// the body on unread. Each field is one header's name, in any case, and may end
// in "?" if the header is optional. An integer or bytes read as their text.
func Headers(f Fields) (Decoder, error) {
	if f.Tenant == "" || strings.HasSuffix(f.Tenant, "?") {
		return nil, errors.New("listener: Fields.Tenant is required")
	}
	return func(d amqp.Delivery) ([]qos.Message, error) {
		var problem error
		read := func(what, name string) string {
			text, err := headerField(d.Headers, name)
			if err != nil && problem == nil {
				problem = fmt.Errorf("listener: no %s: header %q %w", what, name, err)
			}
			return text
		}
		m := qos.Message{Tenant: read("tenant", f.Tenant), Kind: read("kind", f.Kind), Key: read("key", f.Key), Body: d.Body}
		if text := read("time", f.Time); text != "" && problem == nil {
			if m.Stamp, problem = parseStamp(text); problem != nil {
				problem = fmt.Errorf("listener: header %q: %w", f.Time, problem)
			}
		}
		if problem != nil {
			return nil, problem
		}
		return []qos.Message{m}, nil
	}, nil
}

func headerField(headers amqp.Table, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	name, optional := strings.CutSuffix(name, "?")
	value := header(headers, name)
	text, ok := headerText(value)
	switch {
	case text != "", optional && (ok || value == nil):
		return text, nil
	case value == nil:
		return "", errMissing
	case ok:
		return "", errEmpty
	}
	return "", fmt.Errorf("is of type %T, not text or a number", value)
}

// header returns the header of that name, or else the first in sorted order
// that differs from it only in case.
func header(headers amqp.Table, name string) (value any) {
	if value, ok := headers[name]; ok {
		return value
	}
	found := ""
	for k, v := range headers {
		if strings.EqualFold(k, name) && (found == "" || k < found) {
			found, value = k, v
		}
	}
	return value
}

// headerText reads a header that holds one value. Clients differ in the type
// that they send for the same value.
func headerText(value any) (text string, ok bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	case int, int8, int16, int32, int64, uint8, uint16, uint32, uint64, bool:
		return fmt.Sprint(v), true
	case float32:
		return strconv.FormatFloat(float64(v), 'f', -1, 32), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano), true
	}
	return "", false
}

// withHeaders adds the named headers that own lacks. It leaves own as it is,
// for a decoder may use one map for all its messages.
func withHeaders(own map[string]string, headers amqp.Table, names []string) map[string]string {
	if len(headers) == 0 {
		return own
	}
	var all map[string]string
	for _, name := range names {
		if _, set := own[name]; set {
			continue
		}
		if text, ok := headerText(header(headers, name)); ok {
			if all == nil {
				all = make(map[string]string, len(own)+len(names))
				maps.Copy(all, own)
			}
			all[name] = text
		}
	}
	if all == nil {
		return own
	}
	return all
}

// The names under which a job's Header keeps a delivery's properties.
const (
	contentType     = "content-type"
	contentEncoding = "content-encoding"
)

// deliveryJob keeps what it takes to understand a delivery and send it again.
func deliveryJob(d *amqp.Delivery) retry.Job {
	job := retry.Job{ID: d.MessageId, Body: d.Body, Header: map[string]string{}}
	for name, value := range d.Headers {
		text, ok := headerText(value)
		if !ok {
			nested, _ := json.Marshal(value) // fails only on a NaN
			text = string(nested)
		}
		job.Header[name] = text
	}
	for name, value := range map[string]string{
		contentType: d.ContentType, contentEncoding: d.ContentEncoding,
		"amqp-exchange": d.Exchange, "amqp-routing-key": d.RoutingKey,
		"amqp-type": d.Type, "amqp-correlation-id": d.CorrelationId, "amqp-reply-to": d.ReplyTo,
	} {
		if value != "" {
			job.Header[name] = value
		}
	}
	return job
}
