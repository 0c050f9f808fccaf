package catalog

import (
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// StoresAsGiven reports whether a write that gives c a value of its own type either
// stores a value that the column takes as equal, or fails. op is Insert or Update.
func (s *Session) StoresAsGiven(t *Table, c *Column, op sqltext.Ops) bool {
	runsCode := slices.ContainsFunc(t.hooks, func(h hook) bool { return h.events&op != 0 })
	if runsCode || t.hasFamily() || c.Derived {
		return false
	}
	if s.Dialect.Server != sqltext.MySQL {
		return true
	}
	// Otherwise MySQL cuts, clamps and converts what does not fit. BINARY is padded in any mode.
	isStrict := hasWord(s.Settings, "STRICT_TRANS_TABLES") || hasWord(s.Settings, "STRICT_ALL_TABLES")
	return isStrict && !hasWord(s.Settings, "EMPTY_STRING_IS_NULL") && c.typeName != "binary"
}

// SeesTriggers reports whether the user's rights show all the triggers of a table.
func (c *Catalog) SeesTriggers(t *Table) bool {
	return c.rights == nil || c.rights(t.Name.Schema) == ""
}
