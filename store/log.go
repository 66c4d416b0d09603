package store

import (
	"context"
	"time"
)

// A Log keeps failed requests until they are replayed. It promises no order,
// and delivers each record at least once. The logs of this module also
// implement [Finals], where a redrive appends the record again.
type Log interface {
	// Append adds a record, and returns nil only once the Log has it. After an
	// error it may have it or not. It keeps no reference to rec's Body or Header.
	Append(ctx context.Context, rec Record) error

	// Consume calls handle for each record once it is due, until ctx ends. It
	// rides out outages, waits for its calls of handle, and then returns nil.
	// Calls of Consume, in any process, share the records between them.
	//
	// Hundreds of calls of handle may run at once, so that a slow one holds up
	// no other. A call's context ends when its record must be given up. The
	// record stays in the Log until the verdict is stored: if handle returns an
	// error, it is delivered again.
	Consume(ctx context.Context, handle func(context.Context, Record) (Verdict, error)) error
}

// A Record is a request that waits in a [Log].
type Record struct {
	// Message is the request. Kind is its method, and Key its path with the
	// query. Header has the values of one name on a line each.
	Message Message
	// Failure is set until a retry policy has been asked about it. While it is,
	// Message.Attempt is the attempt that failed; after that, the next to make.
	Failure *Failure
	Began   time.Time // the first attempt, or the last redrive
	Due     time.Time // not to be delivered before; zero is at once

	// Unreadable is set by Consume alone, to tell of a record that the Log could
	// not read and has made a final failure. Only Failure and Message.Tenant are
	// set with it, and the answer of handle is ignored.
	Unreadable bool
}

// A Failure is what a retry policy needs to know of an error, in a form that
// can pass between processes.
type Failure struct {
	Reason, Error string
	Time          time.Time
	Wait          time.Duration // the least that was asked for
	Permanent     bool          // final, whatever the policy
	Postponed     bool          // uses up no attempt
}

// A Verdict says what takes the place of a delivered record. At most one field
// is set, and the zero Verdict says that the record is done.
type Verdict struct {
	// Again is appended.
	Again *Record
	// Final joins the final failures, under an ID that the Log chooses.
	Final *Final
}
