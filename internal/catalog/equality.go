package catalog

import (
	"regexp"
	"strings"
)

// equality is how a column decides that two values are equal.
type equality uint8

const (
	// unknown takes all values as possibly equal.
	unknown equality = iota
	integer
	boolean
	uuid
	binary
	// exact text compares bytes, perhaps ignoring trailing spaces.
	exact
	caseless
	// weighted text compares the weights that a MySQL collation gives each character.
	weighted
	// numeric is SQLite's affinity for text that is not a number, and numbers.
	numeric
)

func postgresEquality(typeName, collation string) equality {
	switch typeName {
	case "int2", "int4", "int8":
		return integer
	case "bool":
		return boolean
	case "uuid":
		return uuid
	case "bytea":
		return binary
	case "citext":
		return caseless
	case "text", "varchar", "bpchar":
		if collation == "" {
			return exact
		}
	}
	return unknown
}

// Collations tailored to a language weigh some pairs of letters as one, so they are left out.
var untailored = regexp.MustCompile(`^(latin1_swedish_ci|(utf8(mb[34])?|ascii|latin1)_(general_ci|unicode_ci|unicode_520_ci|(0900|uca1400)_a[is]_c[is]))$`)

func mysqlEquality(typeName, collation string) equality {
	switch typeName {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return integer
	case "uuid":
		return uuid
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return binary
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		if strings.HasSuffix(collation, "_bin") {
			return exact
		}
		if untailored.MatchString(collation) {
			return weighted
		}
	}
	return unknown
}

var (
	anyCollation     = regexp.MustCompile(`(?i)\bcollate\b`)
	builtInCollation = regexp.MustCompile(`(?i)\bcollate\W+(binary|nocase|rtrim)\b`)
)

// sqliteEquality follows SQLite's rules for type affinity. A column's collation
// is not listed, so any in the table's definition may be this column's.
func sqliteEquality(typeName, definition string) equality {
	typeName = strings.ToLower(typeName)
	has := func(parts ...string) bool {
		for _, part := range parts {
			if strings.Contains(typeName, part) {
				return true
			}
		}
		return false
	}
	collations := len(anyCollation.FindAllStringIndex(definition, -1))
	switch {
	case has("int"):
		return integer
	case collations > len(builtInCollation.FindAllStringIndex(definition, -1)):
		return unknown
	case has("char", "clob", "text") && collations == 0:
		return exact
	case has("char", "clob", "text"):
		return caseless
	case has("blob") && collations == 0:
		return binary
	case has("blob", "real", "floa", "doub", "date", "time", "dec", "any") || typeName == "": //nolint:misspell // SQLite looks for these fragments
		return unknown
	}
	return numeric
}
