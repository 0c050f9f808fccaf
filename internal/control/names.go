package control

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/sqltext"
)

const (
	// TableName is the name of the control table.
	TableName = "kasket_control"
	// ComputedRow is the row that stands for the values of Fetch. No cached table has its name.
	ComputedRow = TableName
	// ComputedName is what people see in place of ComputedRow.
	ComputedName = "(computed)"

	// Several is the owner of a table that several stores cache, and of the process row in a fleet.
	Several = "*"
	// processRow names the row that tells whether a process is alone.
	processRow = ""
)

// DisplayName returns what people see in place of a row's name.
func DisplayName(row string) string {
	if row == ComputedRow {
		return ComputedName
	}
	return strings.ToValidUTF8(row, "?")
}

// IndexName spells an index as a claim lists it: a JSON array of its columns in
// byte order. The one with no columns stands for any query on the table.
func IndexName(columns []string) string {
	sorted := append([]string{}, columns...) // never nil, which would be spelled "null"
	slices.Sort(sorted)
	name, _ := json.Marshal(sorted) // strings always encode
	return string(name)
}

// Kind says what a line asks of writers. A build that does not know a kind expires the line whole.
type Kind string

// The kinds of line. Each is the start of the line's text.
const (
	// Values needs the old and the new values of each changed row.
	Values Kind = ""
	// Rows is for the primary key. It needs the keys of changed rows, or else the guard of new keys.
	Rows Kind = "rows "
	// List needs the values that rows enter. Its entries depend on their members' keys too.
	List Kind = "list "
)

// Of returns the name of the line of this kind for an index, given its [IndexName].
func (k Kind) Of(index string) string { return string(k) + index }

// ParseLine returns the kind of a line and the columns of its index.
func ParseLine(line string) (kind Kind, columns []string, ok bool) {
	kind = KindOf(line)
	err := json.Unmarshal([]byte(strings.TrimPrefix(line, latePrefix)[len(kind):]), &columns)
	return kind, columns, err == nil
}

// KindOf returns the kind of a line.
func KindOf(line string) Kind {
	line = strings.TrimPrefix(line, latePrefix)
	switch {
	case strings.HasPrefix(line, string(Rows)):
		return Rows
	case strings.HasPrefix(line, string(List)):
		return List
	}
	return Values
}

// Names spells tables and stores as every process of one database does.
type Names struct {
	namespace, database string
	// home is the schema of the control table. Its tables go by their bare names.
	home        string
	ownerPrefix string
}

// NewNames returns the Names of a database whose control table is in the schema home.
func NewNames(namespace, database, home string) Names {
	n := Names{namespace: namespace, database: database, home: home}
	n.ownerPrefix = string(n.Space("")) + " "
	return n
}

// Home returns the schema of the control table.
func (n *Names) Home() string { return n.home }

// Row returns the name of a table's row.
func (n *Names) Row(table sqltext.Name) string {
	if table.Schema == n.home {
		return table.Table
	}
	return table.String()
}

// Tables returns the tables that a row may stand for. There can be several, because names may hold dots.
func (n *Names) Tables(row string) iter.Seq[sqltext.Name] {
	return func(yield func(sqltext.Name) bool) {
		more := yield(sqltext.Name{Schema: n.home, Table: row})
		for at := strings.LastIndex(row, "."); more && at >= 0; at = strings.LastIndex(row[:at], ".") {
			more = yield(sqltext.Name{Schema: row[:at], Table: row[at+1:]})
		}
	}
}

// Space returns where a table's keys are in a store. It has no part that a new
// build, a migration or a failover would change.
func (n *Names) Space(row string) guard.Space { return guard.NewSpace(n.namespace, n.database, row) }

// Owner returns how a row spells a store.
func (n *Names) Owner(storeID string) string { return n.ownerPrefix + storeID }

// IsOwner reports whether owner is how a row spells that store, with or without copies.
func (n *Names) IsOwner(owner, storeID string) bool {
	store, _ := splitOwner(owner)
	id, ok := strings.CutPrefix(store, n.ownerPrefix)
	return ok && id == storeID
}
