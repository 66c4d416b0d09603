package listener

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/fairlane/fairlane/qos"
)

// Debezium returns a decoder for Debezium's change events from a relational
// database, in JSON with or without the schema envelope. It skips tombstones,
// heartbeats, schema changes, transaction markers and logical messages. A
// truncate has no tenant, and is unreadable.
//
// The Stamp is the source's time, which unlike the event's own survives a
// re-send. A delete has its tenant only if the database logs that column: on
// PostgreSQL, set REPLICA IDENTITY FULL.
func Debezium(tables ...Table) (Decoder, error) {
	ts, err := newTables(tables)
	if err != nil {
		return nil, err
	}
	decode := jsonDecoder(ts.debezium)
	return func(d amqp.Delivery) ([]qos.Message, error) {
		switch string(trimBody(d.Body)) {
		case "", "null", "default": // the last is Debezium Server's stand-in for null
			return nil, nil
		}
		return decode(d)
	}, nil
}

var (
	debeziumKinds = map[string]string{"c": KindCreate, "r": KindCreate, "u": KindUpdate, "d": KindDelete}

	sourceTime  = timeAt("ts_ns", "ts_us", "ts_ms")
	canalTime   = timeAt("es")
	maxwellTime = timeAt("ts")
)

// timeAt returns the field for the first of these members that is there.
func timeAt(names ...string) field {
	var choices part
	for _, name := range names {
		choices = append(choices, path{name})
	}
	return field{what: "time", parts: []part{choices}}
}

func (ts tables) debezium(event value) ([]qos.Message, error) {
	op := event.get("op")
	if op == nil {
		if payload := event.get("payload"); payload.is('{') {
			event, op = payload, payload.get("op")
		} else if payload != nil && payload.absent() {
			return nil, nil // a tombstone in its envelope
		}
	}
	code, err := op.text()
	switch {
	case code == "m", op == nil && isDebeziumNotice(event):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf(`not a Debezium change event: "op" %w`, err)
	}
	source := event.get("source")
	c := change{
		event: event, kind: debeziumKinds[code], row: event.get("after"), old: event.get("before"),
		database: source.get("db").String(), schema: source.get("schema").String(), table: source.get("table").String(),
	}
	t, err := ts.find(&c)
	switch {
	case err != nil || t.skip:
		return nil, err
	case code == "t":
		return nil, fmt.Errorf("table %.100q was truncated, which names no tenant", c.table)
	case c.kind == "":
		return nil, fmt.Errorf("unknown op %.40q", code)
	case c.kind == KindDelete:
		c.row = c.old
	}
	if source.get("ts_ms").String() == "0" {
		source = event // some connectors' snapshots have only the time of reading
	}
	if c.stamp, err = sourceTime.stamp(scope{object: source}); err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	msgs, err := t.messages(&c)
	if err != nil && c.kind == KindDelete {
		err = fmt.Errorf("%w (on PostgreSQL, set REPLICA IDENTITY FULL)", err)
	}
	return msgs, err
}

// isDebeziumNotice recognizes the events that are about no row. It asks for
// their marks, so that a change which has lost its op is not dropped as one.
func isDebeziumNotice(event value) bool {
	if event.get("source") != nil && (event.get("ddl") != nil || event.get("tableChanges") != nil) {
		return true
	}
	if status := event.get("status").String(); (status == "BEGIN" || status == "END") && event.get("event_count") != nil {
		return true
	}
	for name := range event.members() { // a heartbeat has nothing but its time
		if !strings.HasPrefix(name.String(), "ts_") {
			return false
		}
	}
	return event.get("ts_ms") != nil
}

// Canal returns a decoder for Canal's flat messages, each of which may have
// several rows. It skips DDL, which includes a truncate, and logged statements.
// The Stamp is the binary log's time, in whole seconds.
func Canal(tables ...Table) (Decoder, error) {
	ts, err := newTables(tables)
	if err != nil {
		return nil, err
	}
	return jsonDecoder(ts.canal), nil
}

var (
	canalKinds = map[string]string{"INSERT": KindCreate, "INIT": KindCreate, "UPDATE": KindUpdate, "DELETE": KindDelete}
	// canalNotices are the types that are about no row, whatever isDdl says.
	canalNotices = []string{
		"CREATE", "ALTER", "ERASE", "TRUNCATE", "RENAME", "CINDEX", "DINDEX",
		"QUERY", "GTID", "XACOMMIT", "XAROLLBACK", "MHEARTBEAT", "TIDB_WATERMARK",
	}
)

func (ts tables) canal(event value) ([]qos.Message, error) {
	code, err := event.get("type").text()
	code = strings.ToUpper(code)
	switch {
	case event.get("isDdl").String() == "true", slices.Contains(canalNotices, code):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf(`not a Canal flat message: "type" %w`, err)
	}
	c := change{event: event, kind: canalKinds[code], database: event.get("database").String(), table: event.get("table").String()}
	t, err := ts.find(&c)
	rows := event.get("data")
	switch {
	case err != nil || t.skip:
		return nil, err
	case c.kind == "":
		return nil, fmt.Errorf("unknown type %.40q", code)
	case !rows.is('['):
		return nil, fmt.Errorf(`table %.100q: "data" is %s, not an array of rows`, c.table, describe(rows))
	}
	if c.stamp, err = canalTime.stamp(scope{object: event}); err != nil {
		return nil, err
	}
	var olds []value
	var unpaired error
	if c.kind == KindUpdate {
		olds, unpaired = canalOlds(event.get("old"), rows)
	}
	c.event = event.without("data", "old") // or each row's "$." path would scan all the rows
	msgs, err := readEach(rows, "row", func(i int, row value) ([]qos.Message, error) {
		if c.row = row; olds != nil {
			c.old = olds[i]
		}
		return t.messages(&c)
	})
	return msgs, cmp.Or(err, unpaired)
}

// canalOlds returns each row's old values, or none. Canal leaves out those of a
// row in which nothing changed, and then nothing says whose the others are.
func canalOlds(old, rows value) ([]value, error) {
	if !old.is('[') {
		return nil, nil
	}
	olds := slices.Collect(old.items())
	if n := len(slices.Collect(rows.items())); len(olds) > 0 && len(olds) != n {
		return nil, fmt.Errorf(`%w: "data" has %d rows and "old" %d, so a row that moved is not deleted from its old place`, ErrPartlyRead, n, len(olds))
	}
	return olds, nil
}

// Maxwell returns a decoder for Maxwell's JSON. It skips DDL and the markers
// around a bootstrap. The Stamp is the binary log's time, in whole seconds.
func Maxwell(tables ...Table) (Decoder, error) {
	ts, err := newTables(tables)
	if err != nil {
		return nil, err
	}
	return jsonDecoder(ts.maxwell), nil
}

var (
	maxwellKinds   = map[string]string{"insert": KindCreate, "bootstrap-insert": KindCreate, "update": KindUpdate, "delete": KindDelete}
	maxwellNotices = []string{
		"bootstrap-start", "bootstrap-complete", "heartbeat",
		"database-create", "database-alter", "database-drop", "table-create", "table-alter", "table-drop",
	}
)

func (ts tables) maxwell(event value) ([]qos.Message, error) {
	code, err := event.get("type").text()
	switch code = strings.ToLower(code); {
	case err != nil:
		return nil, fmt.Errorf(`not a Maxwell message: "type" %w`, err)
	case slices.Contains(maxwellNotices, code):
		return nil, nil
	}
	c := change{
		event: event, kind: maxwellKinds[code], row: event.get("data"), old: event.get("old"),
		database: event.get("database").String(), table: event.get("table").String(),
	}
	t, err := ts.find(&c)
	switch {
	case err != nil || t.skip:
		return nil, err
	case c.kind == "":
		return nil, fmt.Errorf("unknown type %.40q", code)
	}
	if c.stamp, err = maxwellTime.stamp(scope{object: event}); err != nil {
		return nil, err
	}
	return t.messages(&c)
}
