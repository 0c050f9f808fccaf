package read

import (
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
)

// mostMembers is the longest list that is sealed with its members' keys. Each costs every hit a token.
const mostMembers = 1000

// sealing is which guards one way of asking depends on, and so which lines it must claim:
//
//   - by key: the key's guard, and that of new keys if a row is missing;
//   - a list: the value's guard, and that of each member's key;
//   - any other: the value's guard, on a line for which writers must learn old values too.
type sealing struct {
	claim   Claim
	members guard.Members
}

// keyIndexOf returns the index of the primary key. It has no columns if guards cannot tell keys apart.
func keyIndexOf(t *declare.Table) declare.Index {
	key := t.Catalog.PrimaryKey
	name := control.IndexName(catalog.Names(key))
	at := slices.IndexFunc(t.Indexes, func(index declare.Index) bool { return index.Name == name })
	if at < 0 || slices.ContainsFunc(key, func(c *catalog.Column) bool { return !c.Distinguishes() }) {
		return declare.Index{}
	}
	return t.Indexes[at]
}

func (t *table) hasKeys() bool { return len(t.key.Columns) > 0 }

// sealingOf returns the sealing of an index's lookups, or else of its exact entries.
func (t *table) sealingOf(index declare.Index, isLookup bool) *sealing {
	s := &sealing{claim: Claim{Table: t.rowName, Client: t.client}}
	s.claim.Local = t.isLocal && t.client.InProcess()
	s.claim.Near = t.isLocal && !t.client.InProcess()
	s.claim.Lines, s.members = t.linesOf(index, isLookup)
	if t.declared.Policy.Whole {
		// Loading will need them all, and they settle together.
		for _, other := range t.declared.Indexes {
			lines, _ := t.linesOf(other, len(other.Columns) > 0)
			s.claim.Later = append(s.claim.Later, lines...)
		}
	}
	return s
}

func (t *table) linesOf(index declare.Index, isLookup bool) ([]string, guard.Members) {
	rows := control.Rows.Of(t.key.Name)
	switch {
	case t.hasKeys() && index.Name == t.key.Name:
		return []string{rows}, guard.NewKeys
	case t.hasKeys() && isLookup && t.members.holdsAll(t.key.Columns):
		return []string{control.List.Of(index.Name), rows}, guard.AnyKeys
	}
	return []string{control.Values.Of(index.Name)}, guard.NoMembers
}

// unlessComplete returns the members of an entry by key. A row that it lacks may yet be inserted under a generated key.
func (r *run) unlessComplete(isComplete bool) []guard.Guard {
	if isComplete && !r.plan.asksForNull || r.sealing.members != guard.NewKeys {
		return nil
	}
	return []guard.Guard{r.grant.Guards.NewKeys()}
}
