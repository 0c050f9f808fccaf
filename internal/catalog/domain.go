package catalog

import "strings"

// Domain is what is known for certain of how the server compares a column's values. It is
// stricter than equality, which may take different values for the same.
type Domain uint8

// The domains.
const (
	// Opaque values cannot be tested at all. PostgreSQL calls a row of NULLs NULL, for one.
	Opaque Domain = iota
	// Nullable values can only be told from NULL.
	Nullable
	Booleans
	// Integers of these sizes are compared only with arguments that fit.
	Integers16
	Integers32
	Integers64
	// AnyIntegers are compared with signed and unsigned arguments alike.
	AnyIntegers
	// Texts are equal if their bytes are. MySQL may ignore trailing spaces.
	Texts
	// Instants are times with a zone, and WallTimes those without.
	Instants
	WallTimes
	// SessionTimes are instants that are given and taken as the session's wall time.
	SessionTimes
	// TextTimes are SQLite's, which compare as they happen to be spelled.
	TextTimes
)

// Domain returns how the column's values compare.
func (c *Column) Domain() Domain { return c.domain }

var postgresDomains = map[string]Domain{
	"bool": Booleans, "int2": Integers16, "int4": Integers32, "int8": Integers64,
	"timestamptz": Instants, "timestamp": WallTimes,
	"bpchar": Nullable, "bytea": Nullable, "citext": Nullable, "date": Nullable, "float4": Nullable,
	"float8": Nullable, "json": Nullable, "jsonb": Nullable, "numeric": Nullable, "text": Nullable,
	"uuid": Nullable, "varchar": Nullable,
}

// An enum is described as text, but refuses what is none of its labels. The id of the type tells them apart.
func (postgres) domain(c *Column, traits string) Domain {
	const text, varchar = "25", "1043"
	if id, _, _ := strings.Cut(traits, " "); c.equality == exact && (id == text || id == varchar) {
		return Texts
	}
	return postgresDomains[c.typeName]
}

func (mysql) domain(c *Column, _ string) Domain {
	switch {
	case c.equality == integer:
		return AnyIntegers
	case c.equality == exact:
		return Texts
	case c.typeName == "datetime":
		return WallTimes
	case c.typeName == "timestamp":
		return SessionTimes
	}
	return Nullable
}

func (sqlite) domain(c *Column, _ string) Domain {
	switch {
	case c.equality == integer, c.equality == numeric:
		return Integers64
	case c.equality == exact:
		return Texts
	case strings.Contains(c.typeName, "date"), strings.Contains(c.typeName, "time"):
		return TextTimes
	}
	return Nullable
}
