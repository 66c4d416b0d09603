package listener

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/fairlane/fairlane/qos"
	"github.com/fairlane/fairlane/store"
)

// The kinds of the messages that [Debezium], [Canal] and [Maxwell] make. A row
// from a snapshot is a create.
const (
	KindCreate = "create"
	KindUpdate = "update"
	KindDelete = "delete"
)

// A Table says how a database table's changed rows become messages, one for
// each row. The Body is the row as a JSON object: after the change or, for a
// delete, before it. The Stamp is the time of the change in the database.
//
// An update that moves a row to another tenant or key is preceded by a delete
// of the old one, whose Body is what the format keeps of the old row.
//
// A change to a table that no Table matches is unreadable.
type Table struct {
	// Name is "products", or with its database or schema "shop.products". An
	// empty Name matches every table that no other does.
	Name string
	// Tenant and Key are paths in the row, written as in [Fields], and are
	// required. A path that begins with "$." is in the change message instead.
	// A message's Key begins with its table's name, as in "products/42", so
	// that no two tables share a key.
	Tenant, Key string
	// Skip drops the table's changes.
	Skip bool
}

// A table is a Table, compiled.
type table struct {
	name        string
	tenant, key field
	skip        bool
}

type tables map[string]*table

func newTables(list []Table) (tables, error) {
	if len(list) == 0 {
		return nil, errors.New("listener: at least one Table is required")
	}
	all := tables{}
	for _, t := range list {
		if all[t.Name] != nil {
			return nil, fmt.Errorf("listener: there are two Tables named %q", t.Name)
		}
		compiled := &table{name: t.Name, skip: t.Skip}
		if all[t.Name] = compiled; t.Skip {
			continue
		}
		var errs [2]error
		compiled.tenant, errs[0] = compileRequired(fmt.Sprintf("Table %q: Tenant", t.Name), "tenant", t.Tenant)
		compiled.key, errs[1] = compileRequired(fmt.Sprintf("Table %q: Key", t.Name), "key", t.Key)
		if err := cmp.Or(errs[:]...); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// A change is what the formats have in common.
type change struct {
	event                   value
	database, schema, table string
	kind                    string
	stamp                   store.Stamp
	row                     value
	old                     value // an update's earlier columns: all, those that changed, or none
}

func (ts tables) find(c *change) (*table, error) {
	if c.table == "" {
		return nil, errors.New("the change names no table")
	}
	t := cmp.Or(ts[c.schema+"."+c.table], ts[c.database+"."+c.table], ts[c.table], ts[""])
	if t == nil {
		return nil, fmt.Errorf("no Table matches %.100q", c.table)
	}
	return t, nil
}

func (t *table) messages(c *change) ([]qos.Message, error) {
	if !c.row.is('{') {
		return nil, fmt.Errorf("table %.100q: the row of this %s is %s, not an object", c.table, c.kind, describe(c.row))
	}
	m, err := t.message(c, c.kind, scope{object: c.row, root: c.event})
	if err != nil {
		return nil, fmt.Errorf("table %.100q: %s: %w", c.table, c.kind, err)
	}
	if c.kind == KindUpdate && c.old.is('{') {
		// Without a tenant and a key before, the row had no message to undo.
		was, err := t.message(c, KindDelete, scope{object: c.old, base: c.row, root: c.event})
		if err == nil && (was.Tenant != m.Tenant || was.Key != m.Key) {
			return []qos.Message{was, m}, nil
		}
	}
	return []qos.Message{m}, nil
}

func (t *table) message(c *change, kind string, s scope) (qos.Message, error) {
	tenant, noTenant := t.tenant.read(s)
	key, noKey := t.key.read(s)
	key = escapePart.Replace(cmp.Or(t.name, c.table)) + "/" + key
	return qos.Message{Tenant: tenant, Kind: kind, Key: key, Body: s.object, Stamp: c.stamp}, cmp.Or(noTenant, noKey)
}
